// The page, as a user works it.

import { type Locator, type Page, expect } from "@playwright/test";

import type { Fathom } from "./fathom.ts";

const FLAME_ROW_PIXELS = 18;
const RULER_PIXELS = 20;

export async function boxOf(locator: Locator): Promise<{ x: number; y: number; width: number; height: number }> {
  const box = await locator.boundingBox();
  if (box === null) {
    throw new Error("the element is not on screen");
  }
  return box;
}

export class Viewer {
  readonly flame: Locator;
  readonly timeline: Locator;
  /** The timeline's rows that are on screen. */
  readonly tracks: Locator;
  readonly tooltip: Locator;
  readonly crumbs: Locator;
  readonly selected: Locator;
  readonly search: Locator;
  /** The context menu of a function. */
  readonly menu: Locator;
  /** The highlighted rows of the first table. */
  readonly cursor: Locator;

  constructor(
    readonly page: Page,
    private readonly fathom: Fathom,
  ) {
    this.flame = page.getByRole("application", { name: /^Flame (graph|chart)/ });
    this.timeline = page.locator(".timeline .canvas");
    this.tracks = page.getByLabel("Tracks on screen").getByRole("listitem");
    this.tooltip = page.getByRole("tooltip");
    this.crumbs = page.getByLabel("Breadcrumb");
    this.selected = page.getByLabel("Selected function");
    this.search = page.getByRole("searchbox", { name: "Search" });
    this.menu = page.getByRole("menu");
    this.cursor = page.getByRole("grid").first().getByRole("row", { selected: true });
  }

  async open(view: Record<string, string>): Promise<void> {
    await this.page.goto(this.fathom.linkTo(view));
  }

  async show(view: string): Promise<void> {
    await this.page.getByRole("navigation", { name: "Views" }).getByRole("link", { name: view, exact: true }).click();
  }

  /** A part of the view, as the address bar has it. */
  state(key: string): string | null {
    return new URL(this.page.url()).searchParams.get(key);
  }

  /** Waits until nothing is being fetched. */
  async rest(): Promise<void> {
    await expect(this.page.getByRole("progressbar")).toHaveCount(0);
  }

  rows(table: string | RegExp = /./): Locator {
    return this.page.getByRole("grid", { name: table }).first().getByRole("rowgroup").getByRole("row");
  }

  row(name: string): Locator {
    return this.rows().filter({ has: this.page.getByText(name, { exact: true }) }).first();
  }

  /** The seconds that the flame graph says it shows. */
  async flameSeconds(): Promise<number> {
    await expect(this.flame).toHaveAttribute("aria-label", / of /);
    return parseFloat((await this.flame.getAttribute("aria-label"))?.split(" of ")[1] ?? "");
  }

  /** Moves the pointer down the graph at a share of its width, and returns the names in the tooltips. */
  async flameColumn(share: number, rows = 12): Promise<string[]> {
    await this.flameSeconds();
    await this.rest();
    const names: string[] = [];
    for (let row = 0; row < rows; row++) {
      await this.pointAtFlame(share, row);
      names.push(...(await this.tooltip.locator("strong").allTextContents()));
    }
    return names;
  }

  /** In a chart, the share is of the time on show. A negative one is over the threads' names. */
  async pointAtFlame(share: number, row: number): Promise<void> {
    const box = await boxOf(this.flame.locator("canvas"));
    const isChart = (await this.flame.getAttribute("aria-label"))?.startsWith("Flame chart");
    const [left, top] = isChart ? [Math.round(box.width * 0.2), RULER_PIXELS] : [0, 0];
    await this.page.mouse.move(Math.round(box.x + left + share * (box.width - left)), Math.round(box.y + top + (row + 0.5) * FLAME_ROW_PIXELS));
    await this.page.evaluate(() => new Promise(requestAnimationFrame));
  }

  async clickFlame(share: number, row: number, button: "left" | "right" = "left"): Promise<void> {
    await this.pointAtFlame(share, row);
    await this.page.mouse.down({ button });
    await this.page.mouse.up({ button });
  }

  async choose(entry: string | RegExp): Promise<void> {
    await this.menu.getByRole("menuitem", { name: entry, exact: true }).click();
  }

  /** Moves the pointer to a share of the time on show, `y` pixels down the timeline. A negative share is over the names. */
  async pointAtTimeline(share: number, y = 56): Promise<void> {
    await expect(this.timeline).not.toHaveAttribute("aria-label", / 0 tracks/);
    const box = await boxOf(this.timeline);
    const left = Math.round(box.width * 0.2);
    await this.page.mouse.move(box.x + left + share * (box.width - left), box.y + y, { steps: 3 });
  }

  track(name: RegExp): Locator {
    return this.tracks.filter({ hasText: name });
  }

  async pointAtTrack(name: RegExp, share: number): Promise<void> {
    const row = await boxOf(this.track(name).first());
    await this.pointAtTimeline(share, row.y + row.height / 2 - (await boxOf(this.timeline)).y);
  }

  /** Clicks a row's name, `x` pixels from its cell's left end or, if that is negative, from its right end. */
  async clickName(name: RegExp, x = 60): Promise<void> {
    const row = await boxOf(this.track(name).first());
    await this.page.mouse.click(row.x + (x < 0 ? row.width : 0) + x, row.y + row.height / 2);
  }

  async dragTimeline(from: number, to: number): Promise<void> {
    await this.pointAtTimeline(from);
    await this.page.mouse.down();
    await this.pointAtTimeline(to);
    await this.page.mouse.up();
  }

  async clipboard(): Promise<string> {
    await expect(this.page.getByRole("button", { name: "Copied" })).toBeVisible();
    return this.page.evaluate(() => navigator.clipboard.readText());
  }
}
