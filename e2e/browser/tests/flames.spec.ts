// The flame graph's trunk and labels, and the flame chart's threads and axis.

import { writeFileSync } from "node:fs";
import { join } from "node:path";

import type { Locator } from "@playwright/test";

import { expect, test } from "../support/test.ts";
import { boxOf } from "../support/viewer.ts";

interface Painted {
  /** The texts of the canvas's last drawing, each with its x. */
  painted?: Record<string, number>;
}

/** Makes each canvas keep the texts that are drawn on it. */
function keepPaintedTexts(): void {
  const prototype = CanvasRenderingContext2D.prototype;
  prototype.clearRect = new Proxy(Reflect.get(prototype, "clearRect"), {
    apply: (clear, context: CanvasRenderingContext2D, rect: [number, number, number, number]) => {
      Object.assign(context.canvas, { painted: {} });
      clear.apply(context, rect);
    },
  });
  prototype.fillText = new Proxy(Reflect.get(prototype, "fillText"), {
    apply: (fill, context: CanvasRenderingContext2D, [text, x, y]: [string, number, number]) => {
      Object.assign((context.canvas as Painted).painted ?? {}, { [text]: x });
      fill.call(context, text, x, y);
    },
  });
}

function painted(pane: Locator): Promise<Record<string, number>> {
  return pane.locator("canvas").evaluate((canvas) => (canvas as Painted).painted ?? {});
}

test.beforeEach(({ page }) => page.addInitScript(keepPaintedTexts));

test("the graph opens with its trunk folded, and cut names keep their method", async ({ page, viewer, fathom }) => {
  const trunk = ["main", "boot", "serve", "accept", "read", "route", "dispatch"].map((method) => `com.shop.Server.${method}`);
  const checkout = "com.shop.checkout.payment.providers.international.adapters.CardGateway.authorize";
  const stacks = [`${trunk.join(";")};com.shop.Cart.total 840`, `${trunk.join(";")};com.shop.Cart.update 80`, `${trunk.join(";")};${checkout} 80`];
  writeFileSync(join(fathom.folder, "shop.folded"), stacks.join("\n") + "\n");
  fathom.run("import", "shop.folded", "--name", "shop");
  await viewer.open({ run: "shop", view: "flame-graph" });
  const folded = ["All samples", "6 common callers. Click to show them.", "com.shop.Server.dispatch", "com.shop.Cart.total"];
  expect(await viewer.flameColumn(0.5, 4)).toEqual(folded);
  expect(Object.keys(await painted(viewer.flame))).toContain("authorize");

  await viewer.clickFlame(0.5, 1);
  await expect.poll(() => viewer.state("trunk")).toBe("true");
  await page.reload();
  expect(await viewer.flameColumn(0.5, 8)).toEqual(["All samples", ...trunk]);
  await page.getByLabel("Fold common callers").check();
  expect(await viewer.flameColumn(0.5, 4)).toEqual(folded);

  await viewer.open({ run: "shop", view: "bottom-up", function: `/${checkout}` });
  const frame = page.getByLabel("Call stack", { exact: true }).getByTitle(checkout);
  const [name, method] = [await boxOf(frame), await boxOf(frame.getByText("authorize", { exact: true }))];
  expect(method.width).toBeGreaterThan(50);
  expect(method.x + method.width).toBeLessThanOrEqual(name.x + name.width + 1);
});

test("the chart has the timeline's axis, pans with it, and shows several threads", async ({ page, viewer }) => {
  const ticks = async (pane: Locator): Promise<[string, number][]> =>
    Object.entries(await painted(pane)).filter(([text, x]) => /^[\d.]+s$/.test(text) && x > 200);
  const expectSameAxis = async (): Promise<void> => {
    await expect(async () => {
      expect((await ticks(viewer.flame)).length).toBeGreaterThan(2);
      expect(await ticks(viewer.timeline)).toEqual(expect.arrayContaining(await ticks(viewer.flame)));
    }).toPass();
  };
  const threads = async (): Promise<string[]> => Object.keys(await painted(viewer.flame)).flatMap((text) => /^[▸▾] \w+/.exec(text) ?? []);
  await viewer.open({ run: "phases", view: "flame-chart" });
  await expect.poll(threads).toEqual(["▾ viewer", "▸ walker"]);
  await expectSameAxis();
  await viewer.clickFlame(-0.1, 0);
  await expect.poll(threads).toEqual(["▸ viewer", "▸ walker"]);
  await viewer.clickFlame(-0.1, 3);
  await expect.poll(() => viewer.state("open")).not.toBeNull();
  await page.reload();
  await expect.poll(threads).toEqual(["▸ viewer", "▾ walker"]);
  await page.getByLabel("Threads", { exact: true }).selectOption("The busiest thread");
  await expect.poll(threads).toEqual(["▸ viewer"]);
  await page.getByLabel("Threads", { exact: true }).selectOption("The 8 busiest threads");
  await expect.poll(threads).toHaveLength(2);
  await page.getByRole("button", { name: "Close all" }).click();
  await expect.poll(threads).toEqual(["▸ viewer", "▸ walker"]);

  // The keys zoom around the pointer, so at the left edge the start stays.
  await viewer.flame.focus();
  await viewer.pointAtFlame(0.001, 0);
  await page.keyboard.press("w");
  await expect.poll(() => viewer.state("viewport")).not.toBeNull();
  const [start = 0, end = 0] = (viewer.state("viewport") ?? "").split("-").map(Number);
  expect(start).toBeLessThan(end / 100);
  await viewer.pointAtFlame(0.5, 0);
  await page.mouse.down();
  await viewer.pointAtFlame(0.3, 0);
  await page.mouse.up();
  await expect.poll(() => (parseInt(viewer.state("viewport") ?? "") - start) / (end - start)).toBeCloseTo(0.2, 1);
  await expectSameAxis();

  await viewer.open({ run: "phases", view: "flame-chart", transform: "focus:viewer/walker" });
  await expect.poll(threads).toEqual(["▾ walker"]);
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("ContextMenu");
  await viewer.choose("Keep only this call");
  await expect(viewer.crumbs).toContainText(/Range.*Thread walker/);
  await expect.poll(threads).toEqual(["▾ walker"]);
});

test("the tabs do not move when the run's overview arrives", async ({ page, viewer, fathom }) => {
  fathom.record("convoy", "threading", "teams", "convoy");
  let release = (): void => undefined;
  const released = new Promise<void>((resolve) => (release = resolve));
  await page.route("**/api/overview*", (route) => released.then(() => route.continue()));
  await viewer.open({ run: "convoy" });
  const bar = page.locator(".tabs");
  await expect(bar).toBeVisible();
  const { height } = await boxOf(bar);
  await expect(bar.getByRole("link")).toHaveCount(0);
  release();
  await expect(bar.getByRole("link", { name: "Threading" })).toBeVisible();
  expect((await boxOf(bar)).height).toBe(height);
});
