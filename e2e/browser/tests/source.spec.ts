import { execFileSync, spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { join, resolve } from "node:path";

import type { Locator } from "@playwright/test";

import { expect, need, test } from "../support/test.ts";
import type { Viewer } from "../support/viewer.ts";

const workloads = resolve(import.meta.dirname, "../../workloads");

function isInstalled(program: string): boolean {
  return spawnSync("sh", ["-c", `command -v ${program}`]).status === 0;
}

/** The number of the line of a workload that has this text. */
function lineOf(file: string, text: string): string {
  return String(parseInt(execFileSync("grep", ["-nF", text, join(workloads, file)], { encoding: "utf8" })));
}

/** Waits until the line with this text is the selected one, is in sight, and has weight. */
async function expectLine(viewer: Viewer, text: string): Promise<void> {
  const line = viewer.rows("Source").filter({ hasText: text });
  await expect(line).toHaveAttribute("aria-selected", "true");
  await expect(line).toBeInViewport();
  await expect(line).toContainText("%");
}

function instruction(viewer: Viewer, text: string | RegExp): Locator {
  return viewer.rows("Assembly").filter({ hasText: text }).first();
}

test("a row of the heap, of I/O, of loops and of a lock opens its own line, under its own event", async ({ page, viewer, fathom }) => {
  const open = async (text: string): Promise<void> => {
    await page.getByRole("link", { name: `two_sites.c:${lineOf("two_sites.c", text)}` }).first().click();
    await expectLine(viewer, text);
  };
  fathom.record("sites-heap", "memory-consumption", "two_sites", "allocate");
  await viewer.open({ run: "sites-heap", view: "analysis" });
  await open("The leak");
  expect(viewer.state("event")).toBe("unfreed_bytes");
  await page.goBack();
  await open("The churn");

  fathom.record("sites-io", "io", "two_sites", "read");
  await viewer.open({ run: "sites-io", view: "analysis" });
  await open("The few reads");
  await page.goBack();
  await page.getByRole("table", { name: "Files and Sockets" }).getByRole("link", { name: "/dev/urandom" }).click();
  await expectLine(viewer, "The few reads");

  fathom.record("sites-loops", "hpc", "two_sites", "compute");
  await viewer.open({ run: "sites-loops", view: "analysis" });
  await open("The short loop");

  fathom.record("sites-lock", "threading", "two_sites", "contend");
  await viewer.open({ run: "sites-lock", view: "threading", lock: "mutex:ledger" });
  await open("The short wait");
  expect(viewer.state("event")).toBe("wait_time");
});

test("kernels that one line enqueues each open it with their own time", async ({ page, viewer, fathom }) => {
  need(isInstalled("clpeak"), "OpenCL is not installed; scripts/test installs it");
  const program = fathom.build("offload", "-Wl,--no-as-needed", "-lOpenCL");
  fathom.run("collect", "gpu", "--name", "kernels", "--", "env", "OCL_ICD_VENDORS=pocl.icd", program, "two");
  for (const kernel of ["iterate", "halve"]) {
    await viewer.open({ run: "kernels", view: "analysis" });
    await page.getByRole("table", { name: "Kernels" }).getByRole("link", { name: kernel }).click();
    await expectLine(viewer, "Each launch");
    expect([viewer.state("event"), viewer.state("search")]).toEqual(["device_time", kernel]);
  }
});

test("a caller has its source and every instruction its line, and a jump has an arrow to follow", async ({ page, viewer, fathom }) => {
  fathom.record("sites-loops", "hpc", "two_sites", "compute");
  rmSync(join(fathom.folder, "two_sites"), { force: true });
  await viewer.open({ run: "sites-loops", view: "source", function: "/main" });
  await expectLine(viewer, "The call with all the time");
  await expect(instruction(viewer, "<compute>")).toHaveAttribute("aria-selected", "true");
  await viewer.rows("Source").filter({ hasText: "A call that is not sampled" }).click();
  await expect(instruction(viewer, "<read_both>")).toHaveAttribute("aria-selected", "true");

  await viewer.open({ run: "sites-loops", view: "source", function: "/compute" });
  await expectLine(viewer, "The long loop");
  const jump = instruction(viewer, /(jne|b\.ne) /);
  await jump.click();
  await expect(jump.locator(".jumps .picked")).toHaveAttribute("d", /H/);
  const address = (await jump.locator("code").innerText()).split("0x")[1]?.trim() ?? "";
  const target = viewer.rows("Assembly").filter({ has: page.getByRole("gridcell", { name: address, exact: true }) });
  await expect(target.locator(".jumps .picked")).toHaveAttribute("d", /l4 3/);
  await page.keyboard.press("Enter");
  await expect(target).toHaveClass(/cursor/);
});

test("an Arm run has its assembly here", async ({ viewer, fathom }) => {
  need(isInstalled("aarch64-linux-gnu-gcc"), "the compiler for Arm is not installed; scripts/test installs it");
  const [program, profile] = [join(fathom.folder, "for-arm"), join(fathom.folder, "arm.data")];
  execFileSync("aarch64-linux-gnu-gcc", ["-g", "-O3", "-march=armv8-a+sve", "-o", program, join(workloads, "vectors.c")]);
  execFileSync("/usr/bin/python3", [join(workloads, "arm_profile.py"), program, profile, "scale"]);
  fathom.run("import", "--name", "on-arm", profile);
  await viewer.open({ run: "on-arm", view: "source" });
  await expectLine(viewer, "The loop of floats");
  await expect(instruction(viewer, /fmad +z\d/)).toHaveAttribute("aria-selected", "true");
  await expect(instruction(viewer, /b\.\w+ +0x/).locator(".jumps path").first()).toHaveAttribute("d", /H/);
});
