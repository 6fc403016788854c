// The browser's side of the viewer benchmark: time to the first flame graph, frames while panning, and the tab's memory.
// FATHOM_RUNS is a folder that `cargo bench --bench viewer -- --keep DIR` has filled.
import { readFileSync } from "node:fs";
import { type Browser, type Page, expect, test } from "@playwright/test";
import { Fathom } from "../support/fathom.ts";
import { Viewer } from "../support/viewer.ts";

const FRAMES = 240;
/** Each is on a new server, once the browser has done starting. */
const OPENINGS = 3;
const SETTLE_MS = 1500;

/** The main thread's time for each frame, from a turn of the wheel over `selector` until that has been painted. */
function pan(page: Page, selector: string): Promise<number[]> {
  return page.locator(selector).evaluate(async (element, frames) => {
    const box = element.getBoundingClientRect();
    const place = { clientX: box.x + box.width * 0.6, clientY: box.y + 10, bubbles: true, cancelable: true };
    const times: number[] = [];
    for (let frame = 0; frame < frames; frame++) {
      await new Promise(requestAnimationFrame);
      const began = performance.now();
      element.dispatchEvent(new WheelEvent("wheel", { ...place, deltaX: frame % 120 < 60 ? 8 : -8, shiftKey: true }));
      // A message that is posted during a frame arrives after its paint.
      const { port1, port2 } = new MessageChannel();
      await new Promise((resolve) => {
        port1.onmessage = resolve;
        port2.postMessage(null);
      });
      times.push(performance.now() - began);
    }
    return times.sort((a, b) => a - b);
  }, FRAMES);
}

/** A field of the largest renderer process's status. `VmHWM` is its peak, with Chromium's own code; `RssAnon` is its own memory now. */
async function tabMegabytes(browser: Browser, field: "VmHWM" | "RssAnon"): Promise<number> {
  const { processInfo } = await (await browser.newBrowserCDPSession()).send("SystemInfo.getProcessInfo");
  const peak = (id: number): number => Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${String(id)}/status`, "utf8"))?.[1]);
  return Math.round(Math.max(...processInfo.filter(({ type }) => type === "renderer").map(({ id }) => peak(id))) * 0.001024);
}

function quantiles(times: number[]): string {
  const at = (share: number): string => (times[Math.floor(share * times.length)] ?? NaN).toFixed(1);
  return `${at(0.5)} ms, 95% under ${at(0.95)} ms`;
}

for (const run of ["10m", "100m", "deep", "threads"]) {
  test(run, async ({ page, browser }) => {
    const fathom = new Fathom(process.env.FATHOM_RUNS);
    try {
      const viewer = new Viewer(page, fathom);
      const openings: number[] = [];
      for (let round = 0; round < OPENINGS; round++) {
        await fathom.endPrograms();
        await fathom.serve();
        await viewer.open({ view: "sql" });
        await page.waitForTimeout(SETTLE_MS);
        const began = performance.now();
        await viewer.open({ run, view: "flame-graph" });
        // Asking at every frame would keep the page painting.
        await page.waitForFunction(() => document.querySelector(".flame [aria-label*=' of ']") !== null, null, { polling: 20 });
        openings.push(Math.round(performance.now() - began));
      }
      const opened = openings.sort((a, b) => a - b)[Math.floor(OPENINGS / 2)];

      await viewer.pointAtTimeline(0.5);
      await page.mouse.wheel(0, -300);
      await expect.poll(() => viewer.state("viewport")).not.toBeNull();
      await viewer.rest();
      const timeline = await pan(page, ".timeline .canvas");
      for (const view of ["Bottom-up", "Top-down Tree", "Caller/Callee", "Flame Chart"]) {
        await viewer.show(view);
        await viewer.rest();
      }
      await viewer.flameSeconds();
      const chart = await pan(page, ".flame .canvas");
      console.log(
        `${run}: first flame graph ${String(opened)} ms; a frame of the timeline ${quantiles(timeline)};`,
        `with the flame chart ${quantiles(chart)}; tab ${String(await tabMegabytes(browser, "RssAnon"))} MB of its own,`,
        `${String(await tabMegabytes(browser, "VmHWM"))} MB at its peak with shared code`,
      );
    } finally {
      await fathom.close();
    }
  });
}
