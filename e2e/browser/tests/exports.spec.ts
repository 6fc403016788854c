import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { expect, test } from "../support/test.ts";

test("an exported page has its comparison, or its analysis's own view", async ({ page, viewer, fathom }) => {
  const file = join(fathom.folder, "exported.html");
  const openExport = async (...words: string[]): Promise<void> => {
    await page.goto("about:blank");
    fathom.run("export", ...words, "-o", file);
    await page.goto(pathToFileURL(file).href);
  };
  for (const [name, stacks] of Object.entries({ "side-a": "main;dropped;leaf 300\n", "side-b": "main;added 100\n" })) {
    writeFileSync(join(fathom.folder, "side.folded"), `main;kept 600\n${stacks}`);
    fathom.run("import", "side.folded", "--name", name);
  }
  await viewer.open({ run: "side-b", base: "side-a", view: "compare" });
  await page.getByRole("button", { name: "Share" }).click();
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: "HTML page" }).click();
  await (await download).saveAs(file);
  await page.goto(pathToFileURL(file).href);
  await expect(viewer.row("leaf")).toContainText("gone");
  await page.getByLabel("Rows").selectOption("total");
  await expect(viewer.row("dropped")).toContainText("gone");
  await page.getByRole("button", { name: "Differential" }).click();
  await expect(viewer.flame).toHaveAttribute("aria-label", "Flame graph of both sides");
  // From the left: added 100, dropped 300 and kept 1200.
  await viewer.flame.click({ position: { x: 200, y: 45 } });
  await expect(page.getByRole("button", { name: "Reset zoom" })).toBeVisible();
  expect(await viewer.flameColumn(0.2, 4)).toEqual(["All samples", "main", "dropped", "leaf"]);
  await openExport("side-b", "--base", "side-a");
  await expect(page.getByText(/side-a → .* side-b/)).toBeVisible();

  fathom.run("collect", "snapshot", "--name", "glance", "--", "sleep", "0.2");
  await openExport("glance");
  await expect(page.getByLabel("Metrics")).toContainText(/Peak Memory\d/);
  await expect(page.getByLabel("Run next")).toContainText("fathom collect threading -- sleep 0.2");

  fathom.record("convoy", "threading", "teams", "convoy");
  await openExport("convoy");
  await page.getByLabel("Findings").getByRole("listitem").filter({ hasText: "A lock convoy" }).getByRole("link").click();
  await expect(page.getByLabel("Waiters")).toContainText(/pthread_mutex_lock ‹ take_ledger/);
  await expect(page.getByRole("group", { name: "Threads" })).toContainText(/\d\.\d{3}s/);
  await expect(page.getByRole("alert")).toHaveCount(0);
});

test("a Firefox export has the lines of its frames, and marks the main thread", ({ fathom }) => {
  const hottestLine = (run: string): number =>
    fathom.number(run, "select line from samples where function = 'parse_input' and file like '%/viewer.c' group by line order by count(*) desc");
  fathom.run("export", "phases", "--format", "firefox", "-o", "lines.json");
  fathom.run("import", "lines.json", "--name", "lines");
  expect(hottestLine("phases")).toBeGreaterThan(0);
  expect(hottestLine("lines")).toBe(hottestLine("phases"));
  const { threads } = JSON.parse(readFileSync(join(fathom.folder, "lines.json"), "utf8")) as { threads: { name: string; isMainThread: boolean }[] };
  expect(Object.fromEntries(threads.map(({ name, isMainThread }) => [name, isMainThread]))).toEqual({ viewer: true, walker: false });
});
