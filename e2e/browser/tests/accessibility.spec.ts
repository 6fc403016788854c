// Every screen at the narrowest supported width, under all of axe's rules, in both themes.

import type { Page } from "@playwright/test";
import axe from "axe-core";

import { expect, test } from "../support/test.ts";

test.use({ viewport: { width: 1024, height: 720 }, expectsRefusals: true });

/** The controls that reach beyond the window's right edge, outside a table that scrolls sideways. */
function cutOffControls(): string[] {
  const controls = Array.from(document.querySelectorAll("button, select, input, nav a"));
  const cutOff = controls.filter((control) => !control.closest(".list") && control.getBoundingClientRect().right > innerWidth);
  return cutOff.map((control) => `cut off: ${control.outerHTML}`);
}

/** The contrast of a percentage over its bar, on a selected row. axe does not judge text over a sibling. */
function contrastOnBar(row: Element): number {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (...layers: string[]): number => {
    for (const colour of layers) {
      Object.assign(canvas ?? {}, { fillStyle: colour });
      canvas?.fillRect(0, 0, 1, 1);
    }
    const channels = [...(canvas?.getImageData(0, 0, 1, 1).data ?? [])].map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return [0.2126, 0.7152, 0.0722].reduce((sum, share, index) => sum + share * (channels[index] ?? 0), 0.05);
  };
  const style = (selector: string): CSSStyleDeclaration => getComputedStyle(row.querySelector(selector) ?? row);
  const ratio = luminance(style(".weight small").color) / luminance(getComputedStyle(row).backgroundColor, style(".weight i").backgroundColor);
  return Math.max(ratio, 1 / ratio);
}

async function setTheme(page: Page, colorScheme: "light" | "dark"): Promise<void> {
  await page.emulateMedia({ colorScheme });
  await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
}

async function faults(page: Page): Promise<string[]> {
  const found = await page.evaluate(cutOffControls);
  // Only the rules about colour can differ between the themes.
  for (const [theme, options] of [["light", {}], ["dark", { runOnly: ["color-contrast", "link-in-text-block"] }]] as [("light" | "dark"), axe.RunOptions][]) {
    await setTheme(page, theme);
    const check = (options: axe.RunOptions): Promise<axe.AxeResults> => (window as unknown as { axe: typeof axe }).axe.run(options);
    const { violations } = await page.evaluate(check, { ...options, resultTypes: ["violations"] } satisfies axe.RunOptions);
    found.push(...violations.map(({ id, nodes }) => `${id} (${theme}): ${nodes[0]?.html ?? ""} ${nodes[0]?.failureSummary ?? ""}`));
  }
  return found;
}

test("every screen passes the accessibility check, and fits into 1024 pixels", async ({ page, viewer, fathom }) => {
  fathom.record("convoy", "threading", "teams", "convoy");
  fathom.record("resources", "snapshot", "using");
  fathom.record("blocks", "memory-consumption", "using");
  fathom.record("syscalls", "io", "using");
  const sql = "select time_ns / 100000000 * 100 as time_ms, thread, count(*) as samples from samples group by 1, 2";
  const compare = { run: "phases", view: "compare", "base-range": "0-400000000" };
  // Each view, and what is there once it has loaded.
  const screens: [Record<string, string>, string][] = [
    [{ view: "runs" }, "tbody tr"],
    [{ view: "history" }, ".plot"],
    [{ run: "phases", view: "summary" }, ".packages"],
    [{ run: "phases", view: "bottom-up", search: "phase" }, ".stack li"],
    [{ run: "phases", view: "top-down", timeline: "heat-map" }, ".rows .row"],
    [{ run: "phases", view: "caller-callee", pin: "c0", "track-search": "nothing" }, ".stacked .rows .row"],
    [{ run: "phases", view: "flame-graph" }, ".legend li"],
    [{ run: "phases", view: "flame-chart" }, ".legend li"],
    [{ run: "phases", view: "source" }, ".rows .row"],
    [{ run: "phases", view: "source", search: "nothing" }, ".ways-out"],
    [compare, ".rows .row"],
    [{ ...compare, view: "source", function: "/parse_input", "base-source": "true" }, ".jumps"],
    [{ ...compare, show: "side-by-side" }, ".legend li"],
    [{ view: "sql", sql }, ".rows .row"],
    [{ run: "phases", view: "sql", sql, as: "chart" }, ".chart-title"],
    [{ run: "phases", view: "sql", sql: "select wrong" }, ".failure"],
    [{ run: "phases", view: "log" }, ".log span"],
    [{ run: "convoy", view: "summary" }, ".locks"],
    [{ run: "convoy", view: "threading", lock: "mutex:ledger_lock", wait: "all.0-9000000000" }, ".waiters .row"],
    [{ run: "convoy", view: "flame-graph", event: "wall_time" }, ".legend li"],
    [{ run: "convoy", view: "what-if", faster: "convoy=2" }, ".outcome"],
    [{ run: "resources", view: "analysis" }, ".advice"],
    [{ run: "blocks", view: "analysis" }, ".curve"],
    [{ run: "syscalls", view: "analysis" }, "tbody tr"],
    [{ run: "blocks", view: "commands" }, "tbody tr"],
    [{ view: "collect" }, ".option .badge[data-state]"],
  ];
  const check = async (screen: string, ready: string): Promise<void> => {
    await expect(page.locator(ready).first(), screen).toBeVisible();
    await viewer.rest();
    expect.soft(await faults(page), screen).toEqual([]);
  };

  await viewer.open({ run: "phases", view: "bottom-up" });
  await page.evaluate(axe.source);
  for (const theme of ["light", "dark"] as const) {
    await setTheme(page, theme);
    expect(await viewer.cursor.evaluate(contrastOnBar), theme).toBeGreaterThan(4.5);
  }
  for (const name of ["Keys", "Share"]) {
    await page.getByRole("button", { name }).click();
    await check(name, "dialog h2");
    await page.keyboard.press("Escape");
  }
  await viewer.cursor.click({ button: "right" });
  await check("a function's menu", "[role=menu]");
  await page.keyboard.press("Escape");

  // A real self-check takes many seconds, and views.spec.ts has one.
  const row = { analysis: "hotspots", engine: "perf", cause: "of a `setting`", fix: "Change it." };
  await page.route("**/api/doctor*", (route) => route.fulfill({ json: ["limited", "ready", "unavailable"].map((status) => ({ ...row, status })) }));
  screens.push([{ view: "doctor" }, "tbody tr"]);
  for (const [view, ready] of screens) {
    const query = new URLSearchParams(view).toString();
    // As the browser's Back would, and much quicker than loading the page. Leaving the run first clears its view.
    for (const address of ["?view=collect", `?${query}`]) {
      await page.evaluate((address) => {
        history.pushState(null, "", address);
        dispatchEvent(new PopStateEvent("popstate"));
      }, address);
    }
    await check(query, ready);
  }
});
