import { readFileSync } from "node:fs";

import type { Page } from "@playwright/test";

import { expect, test } from "../support/test.ts";

async function ask(page: Page, query: string): Promise<void> {
  await page.getByLabel("Query").fill(query);
  await page.getByLabel("Query").press("Control+Enter");
}

test("Open as SQL returns the table's own numbers", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "bottom-up", stacks: "user-only", transform: "merge:viewer/render_page" });
  await expect(viewer.row("second_phase")).toBeVisible();
  await page.getByRole("button", { name: "Copy as CSV" }).click();
  const [, name, own, total] = (await viewer.clipboard()).split("\n")[2]?.split(",") ?? [];
  expect(name).toBe("second_phase");

  await page.getByRole("button", { name: "Open as SQL" }).click();
  await expect(viewer.rows("Answer").nth(1).getByRole("gridcell")).toHaveText([name, null, "viewer", own, total].map(String));
});

test("every view opens as a query that runs", async ({ page, viewer }) => {
  for (const view of ["summary", "top-down", "caller-callee", "flame-graph", "flame-chart", "source"]) {
    await viewer.open({ run: "phases", view, function: "viewer/render_page" });
    await page.getByRole("button", { name: "Open as SQL" }).click();
    await expect(viewer.rows("Answer").first()).toBeVisible();
  }
});

test("an answer becomes a flame graph, a chart or a CSV file", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "sql" });
  await ask(page, "select stack_id, sum(weight) as weight from samples where thread = 'walker' group by stack_id");
  await page.getByRole("button", { name: "Flame graph", exact: true }).click();
  expect(await viewer.flameColumn(0.5)).toContain("descend");

  await page.getByRole("button", { name: "Busy CPUs over time" }).click();
  await page.getByRole("application", { name: "Chart of busy_cpus" }).hover();
  await expect(viewer.tooltip).toContainText("busy_cpus: ");

  await page.getByRole("button", { name: "Table", exact: true }).click();
  await ask(page, "select function from functions where function like '=%' or function like '50%' order by 1 desc");
  await expect(viewer.rows("Answer").first()).toHaveText("=1+1");
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download CSV" }).click();
  expect(readFileSync(await (await download).path(), "utf8")).toMatch(/^function\n'=1\+1\n/);

  await page.reload();
  await expect(page.getByLabel("Query")).toHaveValue(/like '50%'/);
  await expect(page.getByLabel("History").getByRole("listitem")).toHaveCount(3);
});

test("the editor completes names, and the sidebar lists the schema", async ({ page, viewer }) => {
  await viewer.open({ view: "sql" });
  await page.getByLabel("Query").clear();
  await page.getByLabel("Query").pressSequentially("select count(*) from stack_f");
  await page.keyboard.press("Tab");
  await expect(page.getByLabel("Query")).toHaveValue("select count(*) from stack_frames");
  await page.locator("summary", { hasText: "samples" }).click();
  await expect(page.getByText("stack_state")).toBeVisible();
});

test.describe("with queries that fail", () => {
  test.use({ expectsRefusals: true });

  test("an error points at its place, and a long query can be cancelled", async ({ page, viewer }) => {
    await viewer.open({ run: "phases", view: "sql" });
    await ask(page, "select run,\n  wieght from samples");
    await expect(page.getByRole("alert")).toContainText("weight");
    await expect(page.locator(".failure pre")).toHaveText("2 |   wieght from samples\n    |   ^");

    await ask(page, "select sum(a.time_ns % (b.time_ns + c.time_ns + d.time_ns)) from samples a, samples b, samples c, samples d");
    await page.getByRole("button", { name: "Cancel" }).click();
    await expect(page.getByRole("alert")).toContainText("cancelled");
    await ask(page, "select 6 * 7 as answer");
    await expect(viewer.rows("Answer")).toHaveText(["42"]);
  });
});

test("a query's flame graph draws its own rows, whatever the view before had", async ({ page, viewer, fathom }) => {
  const sql = "select * from samples where event = 'cpu_time'";
  await viewer.open({ run: "phases", view: "sql", search: "descend", as: "flame", sql });
  await expect(page.getByText("Widths are the column")).toContainText("weight");
  expect(await viewer.flameSeconds()).toBeCloseTo(fathom.number("phases", "select sum(weight) / 1e9 from samples where event = 'cpu_time'"), 2);
});
