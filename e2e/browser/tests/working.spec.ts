// What a user does between two views: undoing, coming back, and going on with the keyboard.

import { expect, test } from "../support/test.ts";
import { boxOf } from "../support/viewer.ts";

test("Back undoes each search, and brings back the open rows and the selection", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "bottom-up" });
  await page.getByLabel("Stack mode").selectOption("user-only");
  for (const text of ["par", "parse ", "render", ""]) {
    await viewer.search.fill(text);
    await expect.poll(() => viewer.state("search") ?? "").toBe(text);
  }
  await page.goBack();
  await expect(viewer.search).toHaveValue("render");
  await page.goBack();
  await expect(viewer.search).toHaveValue("parse ");
  await expect(viewer.rows().first()).toContainText("parse_input");
  await page.goBack();
  await expect(viewer.search).toHaveValue("");
  expect(viewer.state("stacks")).toBe("user-only");

  await expect(viewer.rows().nth(1)).toContainText("render_page");
  await viewer.rows().first().locator(".twisty").click();
  await expect(viewer.rows().nth(1)).toContainText("first_phase");
  await viewer.rows().nth(1).locator(".twisty").click();
  await expect(viewer.rows().nth(2)).toContainText("main");
  await viewer.rows().nth(2).click();
  await viewer.show("Flame Graph");
  for (const comeBack of [() => page.goBack(), () => page.reload()]) {
    await comeBack();
    await expect(viewer.rows().nth(2)).toContainText("main");
    await expect(viewer.rows().nth(2)).toHaveAttribute("aria-selected", "true");
  }

  await viewer.show("Top-down Tree");
  await viewer.row("first_phase").locator(".twisty").click();
  await expect.poll(() => [viewer.state("closed"), viewer.state("row")]).not.toContain(null);
  await page.reload();
  await expect(viewer.cursor).toContainText("first_phase");
  await expect(viewer.row("parse_input")).toHaveCount(0);

  await viewer.dragTimeline(0.2, 0.6);
  await expect(viewer.crumbs).toContainText("Range");
  const range = viewer.state("range");
  const box = await boxOf(page.locator(".timeline"));
  await page.mouse.move(box.x + box.width - 5, box.y + box.height - 5);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width - 30, box.y + box.height + 60, { steps: 3 });
  await page.mouse.up();
  expect((await boxOf(page.locator(".timeline"))).height).toBeGreaterThan(box.height + 50);
  expect(viewer.state("range")).toBe(range);
});

test.describe("with a view that has nothing to show", () => {
  test.use({ expectsRefusals: true });

  test("a removed function is not selected, and an empty view has a way out", async ({ page, viewer }) => {
    await viewer.open({ run: "phases", view: "bottom-up", stacks: "user-only" });
    for (const [name, key] of [["parse_input", "d"], ["render_page", "m"]] as const) {
      await expect(viewer.selected).toContainText(name);
      await page.keyboard.press(key);
    }
    await expect(viewer.selected).toContainText("second_phase");
    await viewer.search.fill("walker");
    await expect(viewer.selected).toContainText("descend");
    await viewer.show("Source");
    await expect(viewer.cursor).toContainText("else BURN(200)");

    await viewer.open({ run: "phases", view: "source", search: "walker", function: "viewer/parse_input" });
    await expect(page.getByText("No sample has parse_input on its stack")).toBeVisible();
    await expect(page.getByRole("alert")).toHaveCount(0);
    await page.getByRole("button", { name: "Show the hottest function" }).click();
    await expect(viewer.selected).toContainText("descend");
    await viewer.search.fill("no such function");
    await expect(page.getByText("There are no samples here")).toBeVisible();
    await expect(page.getByRole("alert")).toHaveCount(0);
    await page.getByRole("button", { name: "Clear the filter" }).click();
    await expect(viewer.cursor).toContainText("The hottest line");
  });
});

test("the keyboard follows the view, picks lines, stays in dialogs, and pans the flame chart", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "flame-graph" });
  await expect(viewer.flame).toBeFocused();
  await page.keyboard.press("2");
  await expect(page.getByRole("grid").first()).toBeFocused();
  await expect(viewer.cursor).toContainText("parse_input");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("grid", { name: "Source" })).toBeFocused();
  await expect(viewer.cursor).toContainText("The hottest line");
  await page.keyboard.press("ArrowUp");
  await expect(viewer.cursor).toContainText("void parse_input");
  await expect.poll(() => viewer.state("line")).not.toBeNull();
  await page.reload();
  await expect(viewer.cursor).toContainText("void parse_input");
  await expect(page.getByRole("grid", { name: "Source" })).toBeFocused();
  await page.keyboard.press("n");
  await expect(viewer.cursor).toContainText("The hottest line");

  for (const name of ["Keys", "Share"]) {
    const button = page.getByRole("button", { name });
    await button.click();
    await expect(page.getByRole("dialog", { name })).toBeVisible();
    for (const key of ["d", "5", "Shift+Tab", "d", "5", "Tab", "Escape"]) {
      await page.keyboard.press(key);
    }
    await expect(page.getByRole("dialog")).toHaveCount(0);
    await expect(button).toBeFocused();
    expect([viewer.state("view"), viewer.state("transform")]).toEqual(["source", null]);
  }

  await page.keyboard.press("6");
  await viewer.flameSeconds();
  await viewer.pointAtFlame(0.5, 3);
  await page.keyboard.press("w");
  await expect.poll(() => viewer.state("viewport")).not.toBeNull();
  const start = parseInt(viewer.state("viewport") ?? "");
  await page.keyboard.press("d");
  await expect.poll(() => parseInt(viewer.state("viewport") ?? "")).toBeGreaterThan(start);
  expect(viewer.state("transform")).toBeNull();
});

test("an edited query is kept, each series has its line, and NaN is not null", async ({ page, viewer }) => {
  const editor = page.getByLabel("Query");
  const run = async (query: string): Promise<void> => {
    await editor.fill(query);
    await editor.press("Control+Enter");
  };
  await viewer.open({ run: "phases", view: "sql" });
  await run("select 0.0 / 0.0 as a, -1.0 / 0.0 as b, null as c");
  await expect(viewer.rows("Answer").getByRole("gridcell")).toHaveText(["NaN", "-inf", "null"]);
  await editor.fill("select half a query");
  await viewer.show("Log");
  await viewer.show("SQL");
  await expect(editor).toHaveValue("select half a query");

  await run("select * from (values (1, 'a', 2), (1, 'b', 7), (2, 'a', 3), (2, 'b', 8)) as t(time_s, thread, busy)");
  await page.getByRole("button", { name: "Chart", exact: true }).click();
  await expect(page.getByRole("heading", { name: "busy by thread over time" })).toBeVisible();
  await expect(page.getByLabel("Series").getByRole("listitem")).toHaveText(["b", "a"]);
  await page.getByRole("application").hover({ position: { x: 100, y: 50 } });
  await expect(viewer.tooltip.getByRole("listitem")).toHaveText(["b: 7", "a: 2"]);
  await run("select time_ns, weight from samples where weight < 0");
  await expect(page.getByText("The query returned no rows.")).toBeVisible();
});
