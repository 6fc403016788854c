import { Fathom } from "../support/fathom.ts";
import { expect, test } from "../support/test.ts";

test("the printed link leads to a range, a changed flame graph, and a URL that reloads to it", async ({ page, viewer, fathom }) => {
  await page.goto(fathom.link);
  await page.getByRole("row", { name: /phases/ }).getByRole("link").last().click();
  await viewer.show("Flame Graph");
  const whole = await viewer.flameSeconds();
  expect(whole).toBeCloseTo(fathom.number("phases", "select sum(weight) / 1e9 from samples where event = 'cpu_time'"), 2);
  expect(await viewer.flameColumn(0.75)).toContain("second_phase");

  const share = (phase: string, edge: string): number =>
    fathom.number("phases", `select ${edge}(time_ns) * 1.0 / max(elapsed_ns) from samples, runs where function = '${phase}'`);
  const [start, end] = [share("parse_input", "min"), share("parse_input", "max")];
  await viewer.dragTimeline(start + 0.02, end - 0.02);
  await expect.poll(() => viewer.flameSeconds()).toBeLessThan(whole * 0.6);
  const [from, to] = (viewer.state("range") ?? "").split("-");
  const kept = `select sum(weight) / 1e9 from samples where event = 'cpu_time' and time_ns >= ${from} and time_ns < ${to}`;
  const part = await viewer.flameSeconds();
  expect(part).toBeCloseTo(fathom.number("phases", kept), 2);
  expect(await viewer.flameColumn(0.75)).toContain("first_phase");

  const address = page.url();
  expect(address).not.toContain("token");
  await page.reload();
  expect(await viewer.flameSeconds()).toBe(part);
  expect(await viewer.flameColumn(0.75)).toContain("first_phase");
  expect(page.url()).toBe(address);

  await page.goBack();
  await expect.poll(() => viewer.flameSeconds()).toBe(whole);
});

test("the demo's link leads to the slow line", async ({ page, viewer }) => {
  const demo = new Fathom();
  try {
    await demo.serve("demo");
    await page.goto(demo.link);
    await expect(page.getByLabel("Verdict")).toContainText("CPU Time went from");
    await expect(viewer.rows().first()).toContainText(/multiply_by_columns.*gone/);
    await page.keyboard.press("Enter");
    await expect(viewer.rows("Source").filter({ hasText: "b[k * size + column]" })).toBeInViewport();
    await expect(page.getByText(/In the base: .* demo-slow/)).toBeVisible();
    await expect(page.getByRole("alert")).toHaveCount(0);

    await viewer.show("Compare");
    await viewer.row("fathom_sample::matrix::multiply_by_rows").dblclick();
    await expect(viewer.rows("Source").first()).toBeVisible();
    await expect(page.getByText("In the base")).toHaveCount(0);
    await viewer.rest();
    await page.goto("about:blank");
  } finally {
    await demo.close();
  }
});

test("awkward text survives a link exactly", async ({ page, viewer }) => {
  const text = "50%20+a&b é";
  await viewer.open({ run: "phases", view: "bottom-up" });
  await page.getByRole("searchbox", { name: "Search" }).fill(text);
  await expect(viewer.rows().first()).toContainText(text);
  await viewer.row(text).click();
  await page.keyboard.press("f");
  await expect.poll(() => viewer.state("transform")).toBe(`focus:viewer/${text}`);

  await page.reload();
  await expect(page.getByRole("searchbox", { name: "Search" })).toHaveValue(text);
  await expect(viewer.selected).toContainText(text);
  await expect(viewer.rows().first()).toContainText(text);
  expect([viewer.state("search"), viewer.state("v")]).toEqual([text, "1"]);
});

test("every control's state is in the link", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "flame-graph" });
  await page.getByRole("button", { name: "Inverted" }).click();
  await page.getByLabel("Colours").selectOption("module");
  await page.getByLabel("Stack mode").selectOption("user-only");
  await page.getByLabel("Inlined frames").uncheck();
  await page.getByLabel("Module", { exact: true }).selectOption("viewer");
  await page.getByRole("button", { name: "Heat map" }).click();
  await expect.poll(() => viewer.state("timeline")).toBe("heat-map");

  await page.reload();
  await expect(page.getByRole("button", { name: "Inverted" })).toHaveAttribute("aria-pressed", "true");
  await expect(page.getByLabel("Colours")).toHaveValue("module");
  await expect(page.getByLabel("Stack mode")).toHaveValue("user-only");
  await expect(page.getByLabel("Inlined frames")).not.toBeChecked();
  await expect(page.getByLabel("Module", { exact: true })).toHaveValue("viewer");
  await expect(page.getByRole("application", { name: "Heat map of activity" })).toBeVisible();
  await expect(page.getByLabel("Legend")).toHaveText("viewer");
});

test("a late reply never replaces a newer one", async ({ page, viewer }) => {
  let release = (): void => {};
  const released = new Promise<void>((resolve) => (release = resolve));
  await page.route(/api\/groups.*search=parse/, async (route) => {
    const response = await route.fetch();
    await released;
    await route.fulfill({ response }).catch(() => {});
  });
  await viewer.open({ run: "phases", view: "bottom-up" });
  await expect(viewer.row("render_page")).toBeVisible();

  const asked = page.waitForRequest(/api\/groups.*search=parse/);
  await page.getByRole("searchbox", { name: "Search" }).fill("parse");
  await asked;
  await page.getByRole("searchbox", { name: "Search" }).fill("render");
  await expect(viewer.row("parse_input")).toHaveCount(0);
  release();
  await page.unrouteAll({ behavior: "wait" });
  await viewer.rest();
  await expect(viewer.rows().first()).toContainText("render_page");
});

test.describe("with requests that fail", () => {
  test.use({ expectsRefusals: true });

  test("a wrong link, an unknown run, an empty filter and a lost server each say so", async ({ page, viewer }) => {
    await viewer.open({ run: "phases", range: "9-3" });
    await expect(page.getByRole("alert")).toContainText("range in the link is wrong");
    await viewer.open({ run: "r999hs" });
    await expect(page.getByRole("alert").first()).toContainText("r999hs");
    await viewer.open({ run: "phases", view: "flame-graph", search: "no such function" });
    await expect(page.getByText("There are no samples here")).toBeVisible();

    await page.route("**/api/groups*", (route) => route.abort());
    await viewer.show("Bottom-up");
    await expect(page.getByRole("alert")).toContainText("The server does not answer");
    const askedAgain = page.waitForRequest("**/api/groups*");
    await page.getByRole("button", { name: "Try again" }).click();
    await askedAgain;
    await page.unrouteAll();
    await expect(page.getByText("There are no samples here")).toBeVisible();
  });
});
