// The browser's side of the team benchmark. FATHOM_HISTORY is a folder that `cargo bench --bench team -- history DIR` has filled.
import { test } from "@playwright/test";
import { Fathom } from "../support/fathom.ts";
import { Viewer } from "../support/viewer.ts";

const OPENINGS = 5;
const SETTLE_MS = 1500;

for (const [screen, drawn] of [
  ["Runs", "[aria-label=Runs] tbody tr"],
  ["History", "[aria-label*='in 1,000 runs']"],
] as const) {
  test(screen, async ({ page }) => {
    const fathom = new Fathom(process.env.FATHOM_HISTORY);
    try {
      const openings: number[] = [];
      for (let round = 0; round < OPENINGS; round++) {
        await fathom.endPrograms();
        await fathom.serve();
        await new Viewer(page, fathom).open(screen === "Runs" ? { view: "runs" } : { view: "history", function: "/main" });
        // The time counts from the navigation's start, so it has the page's own start too.
        const shown = await page.waitForFunction((selector) => document.querySelector(selector) && performance.now(), drawn, { polling: 10 });
        openings.push(Math.round(Number(await shown.jsonValue())));
        await page.waitForTimeout(SETTLE_MS);
      }
      console.log(`${screen}, from the link, on a new server: ${openings.sort((a, b) => a - b).join(", ")} ms`);
    } finally {
      await fathom.close();
    }
  });
}
