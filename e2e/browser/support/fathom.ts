// The real binary, with a results folder, a daemon and a server of its own.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

const root = resolve(import.meta.dirname, "../../..");
const binary = process.env.FATHOM ?? resolve(root, process.env.CARGO_TARGET_DIR ?? "target", "debug/fathom");

export class Fathom {
  readonly folder = mkdtempSync(join(tmpdir(), "fathom-browser-"));
  readonly results: string;
  /** As `fathom serve` printed it, token included. */
  link = "";
  private readonly children: ChildProcess[] = [];

  constructor(results?: string) {
    this.results = results ?? join(this.folder, "results");
  }

  run(...words: string[]): string {
    return execFileSync(binary, ["--results", this.results, ...words], { cwd: this.folder, encoding: "utf8", stdio: "pipe" });
  }

  /** Records a launch under this name, unless an earlier test has. */
  record(name: string, analysis: string, program: string, ...words: string[]): void {
    if (!this.run("list").includes(name)) {
      this.run("collect", analysis, "--name", name, "--", this.build(program), ...words);
    }
  }

  /** The first value of a query. */
  number(run: string, query: string): number {
    const rows = JSON.parse(this.run("sql", "--run", run, "--format", "json", query)) as Record<string, number>[];
    return Number(Object.values(rows[0] ?? {})[0]);
  }

  /** Compiles a C program of e2e/workloads, and returns its path. */
  build(name: string, ...more: string[]): string {
    const program = join(this.folder, name);
    const flags = ["-O2", "-g", "-pthread", "-fno-optimize-sibling-calls"];
    execFileSync("cc", [...flags, ...more, "-o", program, join(root, "e2e/workloads", `${name}.c`)]);
    return program;
  }

  /** The same for a Go program. */
  buildGo(name: string): string {
    const program = join(this.folder, name);
    execFileSync("go", ["build", "-o", program, join(root, "e2e/workloads", `${name}.go`)]);
    return program;
  }

  /** Starts a program that `close` ends, and returns the first line that it prints. */
  async start(program: string, ...words: string[]): Promise<string> {
    const child = spawn(program, words, { cwd: this.folder, stdio: ["ignore", "pipe", "ignore"] });
    this.children.push(child);
    for await (const line of createInterface({ input: child.stdout })) {
      return line;
    }
    throw new Error(`${program} ended before it printed a line`);
  }

  /** Starts `fathom serve`, or another command that serves. */
  async serve(command = "serve", ...flags: string[]): Promise<void> {
    this.link = await this.start(binary, "--results", this.results, command, "--no-open", "--port", "0", ...flags);
  }

  /** Starts the server again on its port, after `endPrograms`. It has a new token. */
  async serveAgain(): Promise<void> {
    this.link = await this.start(binary, "--results", this.results, "serve", "--no-open", "--port", new URL(this.link).port);
  }

  /** The owner's link to a view. */
  linkTo(view: Record<string, string>): string {
    return `${this.link}&${new URLSearchParams(view).toString()}`;
  }

  async endPrograms(): Promise<void> {
    for (const child of this.children.filter((child) => child.exitCode === null && child.signalCode === null)) {
      child.kill();
      await once(child, "exit");
    }
  }

  async close(): Promise<void> {
    await this.endPrograms();
    this.run("daemon", "stop");
    rmSync(this.folder, { recursive: true, force: true });
  }
}
