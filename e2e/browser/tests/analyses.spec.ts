import { expect, need, test } from "../support/test.ts";

test("a snapshot marks what it lacks, and its button starts the next analysis", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "snapshot", "--name", "first", "--", fathom.build("shares"));
  await viewer.open({ run: "first", view: "analysis" });
  await expect(page.getByRole("img", { name: "Time of the Threads" })).toContainText(/Running \d/);
  await expect(page.getByLabel("Metrics")).toContainText(/Peak Memory\d/);

  await page.getByLabel("Run next").getByRole("button", { name: "Collect Hotspots" }).click();
  await expect(page.getByLabel("Command line")).toContainText(/fathom collect hotspots -- \S*shares$/);
  await page.getByRole("button", { name: "Start" }).click();
  await expect.poll(() => viewer.flameSeconds()).toBeGreaterThan(0);
  await expect(page.getByText(/^Recording \d/)).toHaveCount(0);
});

test("a data object leads to its line, and its table to SQL", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "memory-access", "--name", "faults", "--", fathom.build("faulting"));
  need(fathom.number("faults", "select count(*) from runs where engine = 'perf'") === 1, "addresses need perf events");
  await viewer.open({ run: "faults", view: "analysis" });
  await expect(page.getByRole("table", { name: "Data Objects" }).getByRole("row").nth(1)).toContainText(/make_buffer.*heap/);

  await page.getByRole("table", { name: "Accesses by Line" }).getByRole("link", { name: "fill_heap" }).click();
  await expect(viewer.rows("Source").filter({ hasText: "The most faults" })).toHaveAttribute("aria-selected", "true");

  await page.goBack();
  await page.getByRole("heading", { name: "Data Objects" }).getByRole("link", { name: "SQL" }).click();
  await expect(viewer.rows().first()).toContainText("make_buffer");
});

test("the heap's tables follow the filter", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "memory-consumption", "--name", "heap", "--", fathom.build("using"));
  await viewer.open({ run: "heap", view: "analysis" });
  const table = page.getByRole("table", { name: "Allocations by Line" });
  await expect(table.getByRole("row").nth(1)).toContainText(/using\.c.*20\d(\.\d)? MB/);
  await expect(page.locator(".curve polygon").first()).toBeVisible();

  await viewer.open({ run: "heap", view: "analysis", search: "no such function" });
  await expect(page.getByRole("heading", { name: "Allocations by Line" })).toContainText("none");
});

test("small reads lead to their line, and have a histogram", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "io", "--name", "reads", "--", fathom.build("filing"), "habit", "read", "1");
  await viewer.open({ run: "reads", view: "analysis" });
  await expect(page.getByRole("table", { name: "Files and Sockets" }).getByRole("row").nth(1)).toContainText(/index\.bin.*read_index/);
  await expect(page.getByRole("table", { name: "Latency of Calls" }).locator(".parts").first()).toBeVisible();

  await page.getByRole("link", { name: "See the line" }).click();
  await expect(viewer.rows("Source").filter({ hasText: "Each read" })).toHaveAttribute("aria-selected", "true");
});
