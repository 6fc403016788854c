import { expect, test } from "../support/test.ts";

function lengthOf(range: string | null): number {
  const [start = 0, end = 0] = (range ?? "").split("-").map(Number);
  return end - start;
}

test("hovering shows the stack and the time of day, and a track's name filters to it", async ({ viewer, fathom }) => {
  await viewer.open({ run: "phases", view: "bottom-up" });
  await expect(viewer.timeline).toHaveAttribute("aria-label", /^Timeline with [1-9] levels and 3 tracks$/);
  const middle = "select approx_median(time_ns) * 1.0 / max(elapsed_ns) from samples, runs where function = 'parse_input'";
  let tries = 0;
  await expect(async () => {
    await viewer.pointAtTimeline(fathom.number("phases", middle) + (tries++ % 5) / 200);
    await expect(viewer.tooltip).toContainText(/Clock\d\d:\d\d:\d\d\.\d{3}.*first_phase/, { timeout: 2000 });
  }).toPass();

  await viewer.clickName(/^walker/);
  await expect(viewer.crumbs).toContainText("Thread walker");
  await expect(viewer.rows().first()).toContainText("descend");
});

test("the wheel and WASD zoom and pan", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "flame-graph" });
  await viewer.pointAtTimeline(0.5);
  await page.mouse.wheel(0, -240);
  await expect.poll(() => viewer.state("viewport")).not.toBeNull();
  const wheeled = viewer.state("viewport");

  await page.keyboard.press("w");
  await expect.poll(() => lengthOf(viewer.state("viewport"))).toBeLessThan(lengthOf(wheeled));
  const zoomed = viewer.state("viewport");
  await page.keyboard.press("d");
  await expect.poll(() => parseInt(viewer.state("viewport") ?? "")).toBeGreaterThan(parseInt(zoomed ?? ""));
  expect(lengthOf(viewer.state("viewport"))).toBe(lengthOf(zoomed));
  expect(viewer.state("transform")).toBeNull();

  await page.keyboard.press("g");
  await expect(viewer.crumbs).toContainText("Range");
  expect(viewer.state("range")).toBe(viewer.state("viewport"));
  await page.keyboard.press("0");
  await expect.poll(() => viewer.state("viewport")).toBeNull();
});

test("a drag on the heat map filters the views", async ({ viewer }) => {
  await viewer.open({ run: "phases", view: "flame-graph", timeline: "heat-map" });
  const whole = await viewer.flameSeconds();
  // The pointer must move after the map has come.
  let tries = 0;
  await expect(async () => {
    await viewer.pointAtTimeline((tries++ % 5) / 50);
    await expect(viewer.tooltip).toContainText("Busy CPUs", { timeout: 500 });
  }).toPass();
  await viewer.dragTimeline(0, 0.2);
  await expect(viewer.crumbs).toContainText("Range");
  await expect.poll(() => viewer.flameSeconds()).toBeLessThan(whole * 0.6);
});
