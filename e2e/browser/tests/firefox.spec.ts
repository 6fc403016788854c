// The main path in Firefox. All other tests run in Chromium.

import { expect, test } from "../support/test.ts";

test("a run goes from its summary to a range, the graphs, a table, the source and SQL, and back", async ({ page, viewer }) => {
  await viewer.open({ view: "runs" });
  await page.getByRole("row", { name: /phases/ }).getByRole("link").first().click();
  await expect(page.locator(".hotspots")).toContainText("parse_input");
  await viewer.show("Flame Graph");
  const whole = await viewer.flameSeconds();
  await viewer.dragTimeline(0.1, 0.6);
  await expect(viewer.crumbs).toContainText("Range");
  await expect.poll(() => viewer.flameSeconds()).toBeLessThan(whole);
  await page.goBack();
  await expect.poll(() => viewer.flameSeconds()).toBe(whole);

  const row = (await viewer.flameColumn(0.2, 7)).indexOf("first_phase");
  await viewer.clickFlame(0.2, row, "right");
  await expect(viewer.menu).toHaveAccessibleName("first_phase");
  await viewer.choose("Focus on it");
  await expect(viewer.crumbs).toContainText("Focus first_phase");
  await expect.poll(() => viewer.flameColumn(0.5, 3)).toEqual(["All samples", "first_phase", "parse_input"]);

  await page.keyboard.press("6");
  await expect(viewer.flame).toHaveAttribute("aria-label", /^Flame chart of /);
  await viewer.pointAtFlame(0.2, -1);
  await page.mouse.wheel(0, -120);
  await expect.poll(() => viewer.state("viewport")).not.toBeNull();

  await page.keyboard.press("2");
  await viewer.row("parse_input").click();
  await page.keyboard.press("Shift+F10");
  await expect(viewer.menu.getByRole("menuitem", { name: "Open source" })).toBeFocused();
  await page.keyboard.press("Enter");
  const hottest = viewer.rows("Source").filter({ hasText: "The hottest line" });
  await expect(hottest).toBeInViewport();
  const link = page.url();

  await page.getByRole("button", { name: "Open as SQL" }).click();
  await expect(page.getByRole("grid", { name: "Answer" })).toContainText("viewer.c");
  await page.getByLabel("Query").fill("select 6 * 7 as answer");
  await page.keyboard.press("Control+Enter");
  await expect(viewer.rows("Answer")).toHaveText(["42"]);
  await page.goBack();
  await expect(page.getByRole("grid", { name: "Answer" })).toContainText("viewer.c");

  await page.goto(link);
  await expect(hottest).toBeInViewport();
  await expect(viewer.crumbs).toContainText("Focus first_phase");
});
