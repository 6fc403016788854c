// The context menu of a function.

import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { expect, test } from "../support/test.ts";

// Each entry's text ends with its key.
const VIEWS = ["Show callers and callees4", "Show in Bottom-up2", "Show in the flame graph5"];
const FILTERS = ["Focus on itf", "Merge into its callersm", "Drop its samplesd", "Collapse its recursionr", "Collapse viewerc", "Search for it"];

test("the menu works from the keyboard, gives the focus back, and stays on screen", async ({ page, viewer }) => {
  const entry = (name: string) => viewer.menu.getByRole("menuitem", { name, exact: true });
  await viewer.open({ run: "phases", view: "bottom-up", function: "viewer/parse_input" });
  await expect(viewer.cursor).toContainText("parse_input");
  const table = page.getByRole("grid").first();
  await expect(table).toBeFocused();
  await page.keyboard.press("ContextMenu");
  await expect(viewer.menu).toHaveAccessibleName("parse_input");
  await expect(entry("Open source")).toBeFocused();
  await page.keyboard.press("ArrowDown");
  await expect(entry("Show callers and callees")).toBeFocused();
  // Keys that are not the menu's do nothing behind it.
  for (const key of ["8", "i", "Home", "ArrowUp"]) {
    await page.keyboard.press(key);
  }
  await expect(entry("Copy name")).toBeFocused();
  await page.keyboard.press("Enter");
  await expect.poll(() => page.evaluate(() => navigator.clipboard.readText())).toBe("parse_input");
  await expect(table).toBeFocused();
  expect([viewer.state("view"), viewer.state("inverted")]).toEqual(["bottom-up", null]);

  await page.getByLabel("Call stack", { exact: true }).getByRole("link", { name: "first_phase" }).first().focus();
  await page.keyboard.press("Shift+F10");
  await expect(viewer.menu).toHaveAccessibleName("first_phase");
  await page.keyboard.press("m");
  await expect(viewer.crumbs).toContainText("Merge first_phase");

  await viewer.open({ run: "phases", view: "flame-graph", transform: "focus:viewer/walker" });
  await viewer.flameSeconds();
  await expect(viewer.flame).toBeFocused();
  await viewer.clickFlame(0.5, 2, "right");
  await page.evaluate(() => new Promise(requestAnimationFrame));
  await expect(entry("Open source")).toBeFocused();
  await page.keyboard.press("Escape");
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Shift+F10");
  await expect(viewer.menu).toHaveAccessibleName("walker");
  await page.keyboard.press("Escape");
  await expect(viewer.flame).toBeFocused();

  await viewer.clickFlame(0.97, 1, "right");
  await expect(viewer.menu).toBeInViewport({ ratio: 1 });
  // The click that closes it does not zoom.
  await viewer.clickFlame(0.1, 2);
  await expect(viewer.menu).toHaveCount(0);
  expect(viewer.state("zoom")).toBeNull();
  await viewer.selected.getByText("walker").click({ button: "right" });
  await expect(viewer.menu).toBeInViewport({ ratio: 1 });
});

test("each kind of table has the menu, and its entries keep the row's event", async ({ page, viewer, fathom }) => {
  const right = { button: "right" } as const;
  await viewer.open({ run: "phases" });
  await page.locator(".hotspots a", { hasText: "render_page" }).locator(".weight").first().click(right);
  await viewer.choose("Show callers and callees");
  await viewer.rows("Caller").filter({ hasText: "second_phase" }).click(right);
  await viewer.choose("Search for it");
  await expect(viewer.search).toHaveValue("second_phase");
  await viewer.show("Top-down Tree");
  await viewer.row("main").click(right);
  await expect(viewer.cursor).toContainText("main");
  await viewer.choose("Show its history over runs");
  await expect.poll(() => [viewer.state("view"), viewer.state("function")]).toEqual(["history", "viewer/main"]);

  await viewer.open({ run: "phases", base: "phases", view: "compare", sort: "self" });
  await viewer.row("parse_input").click(right);
  await viewer.choose("Open source in the base");
  await expect(viewer.rows("Source").filter({ hasText: "The hottest line" })).toBeVisible();
  expect(viewer.state("base-source")).toBe("true");

  fathom.record("blocks", "memory-consumption", "using");
  await viewer.open({ run: "blocks", view: "analysis" });
  const allocation = page.getByRole("table", { name: "Allocations by Line" }).locator("tbody tr").first();
  const link = new URLSearchParams((await allocation.getByRole("link").first().getAttribute("href")) ?? "");
  await allocation.getByRole("cell").last().click(right);
  await viewer.choose("Show in the flame graph");
  await viewer.flameSeconds();
  expect([viewer.state("function"), viewer.state("event")]).toEqual([link.get("function"), link.get("event")]);

  fathom.record("convoy", "threading", "teams", "convoy");
  await viewer.open({ run: "convoy", view: "threading", lock: "mutex:ledger_lock" });
  await page.getByLabel("Locks").getByRole("link", { name: /^ledger_lock/ }).click(right);
  await expect(viewer.menu).toHaveAccessibleName("take_ledger");
  await viewer.choose("Open source");
  await expect(viewer.rows("Source").filter({ hasText: "The contended line" })).toBeVisible();
  await page.goBack();
  await page.getByLabel("Waiters").locator(".name").first().click(right);
  await expect(viewer.menu.getByRole("menuitem", { name: "Show callers and callees" })).toHaveAttribute("href", /event=wait_time.*object=mutex/);
});

test("an exported page offers only what it can do", async ({ page, viewer, fathom }) => {
  const file = join(fathom.folder, "menu.html");
  fathom.run("export", "phases", "-o", file);
  await page.goto(pathToFileURL(file).href);
  await page.locator(".hotspots a", { hasText: "parse_input" }).click({ button: "right" });
  await expect(viewer.menu.getByRole("menuitem")).toHaveText([...VIEWS, ...FILTERS, "Copy name"]);
  // The exported Summary takes no filter.
  await viewer.choose("Focus on it");
  await expect.poll(() => viewer.flameColumn(0.5, 2)).toEqual(["All samples", "parse_input"]);
});
