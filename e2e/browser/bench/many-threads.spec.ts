// The timeline's frames with 10,000 threads, for each way of working it. FATHOM_RUNS is as for large-runs.spec.ts.
import { type Page, expect, test } from "@playwright/test";
import { Fathom } from "../support/fathom.ts";
import { frameTimes, quantiles } from "../support/frames.ts";
import { Viewer } from "../support/viewer.ts";

/** The main thread's time from the arrival of each of the timeline's replies until it has been painted. */
async function replyTimes(page: Page, cause: () => Promise<void>): Promise<number[]> {
  const times = await page.evaluateHandle(() => {
    const times: number[] = [];
    // eslint-disable-next-line @typescript-eslint/unbound-method -- It is called on its response below.
    const read = Response.prototype.arrayBuffer;
    Response.prototype.arrayBuffer = async function (this: Response) {
      const bytes = await read.call(this);
      if (this.url.includes("/api/timeline")) {
        await new Promise(requestAnimationFrame);
        const began = performance.now();
        const { port1, port2 } = new MessageChannel();
        port1.onmessage = () => times.push(performance.now() - began);
        port2.postMessage(null);
      }
      return bytes;
    };
    return times;
  });
  for (let reply = 0; reply < 30; reply++) {
    await cause();
    await page.waitForFunction(([times, reply]) => times.length > reply, [times, reply] as const, { polling: 50 });
  }
  return times.jsonValue();
}

for (const [size, view] of [["its usual height", {}], ["500 pixels of 14-pixel tracks", { "timeline-height": "500", "track-height": "all.14" }]] as const) {
  test(`10,000 threads at ${size}`, async ({ page }) => {
    const fathom = new Fathom(process.env.FATHOM_RUNS);
    try {
      await fathom.serve();
      const viewer = new Viewer(page, fathom);
      await viewer.open({ run: "threads", view: "flame-graph", ...view });
      await viewer.flameSeconds();
      await viewer.pointAtTimeline(0.5);
      await page.mouse.wheel(0, -300);
      await expect.poll(() => viewer.state("viewport")).not.toBeNull();
      await viewer.search.hover();
      // Every thread has a row: none is folded.
      expect(await viewer.timeline.evaluate((pane) => pane.scrollHeight)).toBeGreaterThan(10_000 * 14);

      // The main thread's own CPU time, which other programs on the machine do not add to.
      const session = await page.context().newCDPSession(page);
      await session.send("Performance.enable", { timeDomain: "threadTicks" });
      const cpuMs = async (): Promise<number> => {
        const { metrics } = await session.send("Performance.getMetrics");
        return 1000 * (metrics.find(({ name }) => name === "TaskDuration")?.value ?? NaN);
      };
      const figures: string[] = [];
      for (const gesture of ["pan", "zoom", "scroll", "hover", "resize"] as const) {
        await page.waitForTimeout(1000);
        await viewer.rest();
        const before = await cpuMs();
        const times = await frameTimes(viewer.timeline, gesture);
        figures.push(`${gesture} ${quantiles(times)}, ${(((await cpuMs()) - before) / times.length).toFixed(1)} ms of CPU`);
      }
      expect(page.url()).toMatch(/track-height=[pt]\d/);
      const jump = (): Promise<void> => viewer.timeline.evaluate((pane) => void (pane.scrollTop += 3000));
      figures.push(`a reply ${quantiles(await replyTimes(page, jump))}`);
      console.log(`${size}: ${figures.join("; ")}`);
    } finally {
      await fathom.close();
    }
  });
}
