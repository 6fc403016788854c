// Arranging the timeline's tracks, and what they show.

import type { Page } from "@playwright/test";

import type { Fathom } from "../support/fathom.ts";
import { expect, need, test } from "../support/test.ts";
import { type Viewer, boxOf } from "../support/viewer.ts";

const countTo = (limit: number): string => `i=0; while [ $i -lt ${String(limit)} ]; do i=$((i+1)); done`;

/** Idle daemons and short helpers, and then the program that does the work. */
function recordShim(fathom: Fathom): void {
  if (!fathom.run("list").includes("shim")) {
    const script = `for i in 1 2 3 4; do sleep 0.02; done; sleep 0.2 & sleep 0.2 & exec awk 'BEGIN { while (i++ < 10000000); }'`;
    fathom.run("collect", "hotspots", "--name", "shim", "--", "sh", "-c", script);
  }
}

/** Whether the timeline's canvas has a pixel in the colour of this entry of a legend. */
async function isPainted(viewer: Viewer, colour: string): Promise<boolean> {
  return viewer.timeline.locator("canvas").evaluate((canvas: HTMLCanvasElement, colour) => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d", { willReadFrequently: true });
    copy?.drawImage(canvas, 0, 0);
    const [red = 0, green = 0, blue = 0] = (colour.match(/\d+/g) ?? []).map(Number);
    const pixels = new Int32Array(copy?.getImageData(0, 0, canvas.width, canvas.height).data.buffer ?? new ArrayBuffer(0));
    return pixels.includes((255 << 24) | (blue << 16) | (green << 8) | red);
  }, colour);
}

function colourOf(page: Page, legend: string, entry: string): Promise<string> {
  const swatch = page.getByLabel(legend).getByText(entry, { exact: true }).locator("i");
  return swatch.evaluate((swatch) => getComputedStyle(swatch).backgroundColor);
}

test("the busy process leads, and the idle and short ones are one row that opens", async ({ page, viewer, fathom }) => {
  recordShim(fathom);
  await viewer.open({ run: "shim", view: "bottom-up", "timeline-height": "480" });
  await expect(viewer.tracks.first()).toHaveText(/^awk BEGIN|^awk 'BEGIN/);
  await expect(viewer.track(/^sleep 0.02/)).toHaveCount(0);
  await viewer.clickName(/idle or short processes, closed/);
  await expect(viewer.track(/idle or short processes, open/)).toBeVisible();
  await expect(viewer.track(/^sleep/).first()).toBeVisible();
  await page.goBack();
  await expect(viewer.track(/idle or short processes, closed/)).toBeVisible();

  await page.getByLabel("Order of tracks").selectOption("tree");
  await expect(viewer.tracks.first()).toHaveText("CPU");
  await page.getByLabel("Find tracks").fill("SLEEP 0.02");
  await expect(viewer.tracks.first()).toHaveText(/^sh -c/);
  await expect(viewer.track(/^sleep 0.02/).first()).toBeVisible();
  await expect(viewer.track(/^awk/)).toHaveCount(0);
  await page.reload();
  await expect(page.getByLabel("Order of tracks")).toHaveValue("tree");
  await expect(page.getByLabel("Find tracks")).toHaveValue("SLEEP 0.02");
  await page.getByLabel("Find tracks").fill("no such track");
  await expect(page.getByText("No track has that")).toBeVisible();
  await page.getByRole("button", { name: "Reset", exact: true }).click();
  await expect(viewer.tracks.first()).toHaveText(/^awk/);
});

test("the pointer pins, hides and resizes, the link keeps it, and Back undoes each", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "bottom-up", "track-height": "all.24" });
  const heightOf = async (name: RegExp): Promise<number> => (await boxOf(viewer.track(name))).height;
  await viewer.clickName(/^walker/, -63);
  await expect(viewer.tracks.first()).toHaveText(/^walker.*pinned/);
  await viewer.clickName(/^Resident memory/, -25);
  await expect(viewer.track(/^Resident memory/)).toHaveCount(0);

  const walker = await boxOf(viewer.track(/^walker/));
  await page.mouse.move(walker.x + 60, walker.y + walker.height - 1);
  await page.mouse.down();
  await page.mouse.move(walker.x + 60, walker.y + walker.height + 29, { steps: 3 });
  await page.mouse.up();
  await expect(page).toHaveURL(/track-height=t\d/);
  const pane = await boxOf(page.locator(".timeline"));
  await page.mouse.move(pane.x + pane.width - 5, pane.y + pane.height - 5);
  await page.mouse.down();
  await page.mouse.move(pane.x + pane.width - 5, pane.y + 380, { steps: 3 });
  await page.mouse.up();
  await expect.poll(() => Number(viewer.state("timeline-height"))).toBeGreaterThan(360);

  await page.reload();
  await expect(viewer.tracks.last()).toHaveText("1 hidden track, closed");
  expect(await heightOf(/^walker.*pinned/)).toBe(54);
  expect((await boxOf(viewer.timeline)).height).toBeGreaterThan(360);
  expect(viewer.state("thread")).toBeNull();

  await page.goBack();
  await expect.poll(async () => (await boxOf(viewer.timeline)).height).toBeLessThan(300);
  await page.goBack();
  await expect.poll(() => heightOf(/^walker/)).toBe(24);
  await page.goBack();
  await expect(viewer.track(/^Resident memory/)).toBeVisible();
  await page.goBack();
  await expect(viewer.tracks.first()).toHaveText(/^viewer/);
});

test("the keys do the same, and a pinned track stays while the others scroll", async ({ page, viewer }) => {
  // This view changes nothing by itself, so the first key is also the first change, which must leave the focus alone.
  await viewer.open({ run: "phases", view: "flame-graph", "track-height": "all.24", "timeline-height": "170" });
  await expect(viewer.flame).toBeFocused();
  await expect(viewer.track(/^walker/)).toBeVisible();
  const press = async (...keys: string[]): Promise<void> => {
    for (const key of keys) {
      await page.keyboard.press(key);
    }
  };
  await press("t", "ArrowDown", "ArrowLeft");
  await expect(viewer.tracks.first()).toHaveText(/^viewer.*closed/);
  await page.evaluate(() => new Promise(requestAnimationFrame));
  await expect(viewer.timeline).toBeFocused();
  await press("ArrowRight", "T");
  await page.keyboard.type("walk");
  await expect(viewer.tracks).toHaveText([/^viewer/, /^walker/]);
  await press("Enter", "End", "p", "Shift+ArrowDown", "+");
  await expect(viewer.tracks.first()).toHaveText(/^walker.*pinned/);
  await expect.poll(() => viewer.state("track-height")).toBe("all.32");
  await page.getByLabel("Find tracks").fill("");
  await expect(viewer.track(/^CPU/)).toBeVisible();

  await press("Enter", "<");
  await expect(viewer.timeline.locator("canvas")).toHaveCSS("height", "122px");
  await press("End", "Delete");
  await expect(viewer.tracks.last()).toHaveText("1 hidden track, closed");
  await expect.poll(() => viewer.timeline.evaluate((pane) => pane.scrollTop)).toBeGreaterThan(0);
  await expect(viewer.tracks.first()).toHaveText(/^walker.*pinned/);
  await press("Enter");
  await expect(viewer.track(/^1 hidden track, open/)).toBeVisible();
  await press("End", "Delete");
  await expect.poll(() => viewer.state("hide")).toBeNull();
  await press("Home", "Enter");
  await expect(viewer.crumbs).toContainText("Thread walker");
});

test("a parallel build is a chart of its commands", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "hotspots", "--name", "jobs", "--", "sh", "-c", `seq 16 | xargs -P2 -I@ sh -c '${countTo(20_000)}' job-@`);
  await viewer.open({ run: "jobs", view: "bottom-up" });
  await expect(viewer.track(/^\d+ commands, open/)).toBeVisible();
  await expect(viewer.track(/^Commands, lane 2/)).toBeVisible();
  await expect(viewer.track(/^Commands, lane 8/)).toHaveCount(0);
  let tries = 0;
  await expect(async () => {
    await viewer.pointAtTrack(/commands, open/, 0.2 + (tries++ % 7) / 10);
    await expect(viewer.tooltip).toContainText(/^sh -c .*done.* job-\d+Process\d+From.*Lived/, { timeout: 500 });
  }).toPass();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await expect(viewer.crumbs).toContainText("Process sh");
});

test("activity has the colours of the kinds of code, unless the view below gives those other meanings", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "top-down" });
  const yours = await colourOf(page, "Kinds of code", "Your code");
  await viewer.show("Flame Graph");
  expect(await colourOf(page, "Legend", "Your code")).toBe(yours);
  await expect.poll(() => isPainted(viewer, yours)).toBe(true);
  await page.getByLabel("Colours").selectOption("module");
  await expect.poll(() => isPainted(viewer, yours)).toBe(false);
});

test("a wake-up is drawn only for the wait under the pointer and the selected one", async ({ page, viewer, fathom }) => {
  fathom.record("convoy", "threading", "teams", "convoy");
  const woken = "from waits where kind = 'mutex' and waker_tid is not null";
  need(fathom.number("convoy", `select count(*) ${woken}`) > 0, "this machine does not show who wakes a thread");
  const longest = (column: string): number => fathom.number("convoy", `select ${column} ${woken} order by duration_ns desc, start_ns limit 1`);
  const [start, length] = [longest("start_ns"), longest("duration_ns")];
  const viewport = `${String(start)}-${String(start + Math.round(1.5 * length))}`;
  await viewer.open({ run: "convoy", view: "threading", viewport, "track-order": "tree", "timeline-height": "420" });
  const waiter = new RegExp(`\\(${String(longest("tid"))}\\)$`);
  const locked = await colourOf(page, "Thread states", "On a lock");
  await expect.poll(() => isPainted(viewer, locked)).toBe(true);
  const picture = (): Promise<string> => viewer.timeline.locator("canvas").evaluate((canvas: HTMLCanvasElement) => canvas.toDataURL());

  await viewer.pointAtTrack(waiter, 0.3);
  await expect(viewer.tooltip).toContainText(/This wait.*On a lock: ledger_lock.*Woken by/);
  const withArrow = await picture();
  await viewer.search.hover();
  await expect.poll(picture).not.toBe(withArrow);

  await viewer.pointAtTrack(waiter, 0.3);
  await expect(viewer.tooltip).toContainText("Woken by");
  await page.mouse.down();
  await page.mouse.up();
  await expect.poll(() => viewer.state("wait")).not.toBeNull();
  await viewer.search.hover();
  await page.reload();
  const note = page.getByText(/waited .*ledger_lock.*was woken by/);
  await expect(note).toBeVisible();
  await viewer.timeline.press("Escape");
  await expect(note).toHaveCount(0);

  await page.getByLabel("Find tracks").fill(String(longest("tid")));
  await expect(viewer.tracks).toHaveCount(2);
  await viewer.timeline.press("End");
  await viewer.timeline.press("l");
  await expect(note).toBeVisible();
});
