// The browser's side of the viewer benchmark: time to the first flame graph, frames while panning, and the tab's memory.
// FATHOM_RUNS is a folder that `cargo bench --bench viewer -- --keep DIR` has filled.
import { readFileSync } from "node:fs";
import { type Browser, expect, test } from "@playwright/test";
import { Fathom } from "../support/fathom.ts";
import { frameTimes, quantiles } from "../support/frames.ts";
import { Viewer } from "../support/viewer.ts";

/** Each is on a new server, once the browser has done starting. */
const OPENINGS = 3;
const SETTLE_MS = 1500;

/** A field of the largest renderer process's status. `VmHWM` is its peak, with Chromium's own code; `RssAnon` is its own memory now. */
async function tabMegabytes(browser: Browser, field: "VmHWM" | "RssAnon"): Promise<number> {
  const { processInfo } = await (await browser.newBrowserCDPSession()).send("SystemInfo.getProcessInfo");
  const peak = (id: number): number => Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${String(id)}/status`, "utf8"))?.[1]);
  return Math.round(Math.max(...processInfo.filter(({ type }) => type === "renderer").map(({ id }) => peak(id))) * 0.001024);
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
      const timeline = await frameTimes(viewer.timeline, "pan");
      for (const view of ["Bottom-up", "Top-down Tree", "Caller/Callee", "Flame Chart"]) {
        await viewer.show(view);
        await viewer.rest();
      }
      await viewer.flameSeconds();
      const chart = await frameTimes(page.locator(".flame .canvas"), "pan");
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
