import { expect, test } from "../support/test.ts";

const MARKUP = "<script>alert(1)</script>";

test("Summary has the figures and the trust panel, and its finding leads to the line", async ({ page, viewer }) => {
  await viewer.open({ run: "phases" });
  await expect(page.locator(".figures")).toContainText(/Elapsed Time\d+\.\d+sCPU Time\d+\.\d+s/);
  await expect(page.locator(".hotspots a").first()).toContainText("parse_input");
  await expect(page.getByText("Collector's cost")).toBeHidden();
  await page.getByText(/samples \((perf|ptrace)\), [\d.]+% whole stacks/).click();
  await expect(page.getByText("Collector's cost")).toBeVisible();
  await expect(page.getByLabel("Trust")).toContainText(/Whole stacks.*Named frames.*Lost samples/);
  await expect(page.getByText("Command Line")).toBeVisible();

  await page.getByRole("link", { name: "See its lines" }).click();
  const hottest = viewer.rows("Source").filter({ hasText: "The hottest line" });
  await expect(hottest).toHaveAttribute("aria-selected", "true");
  await expect(hottest).toBeInViewport();
  await expect(hottest.locator(".comment")).toHaveText("// The hottest line.");
  await expect(viewer.rows("Assembly").filter({ hasText: /%[0-9a-f]+(add|lea|cmp|jne) / }).first()).toBeInViewport();
});

test("Bottom-up opens to callers, sorts, groups, and shows a call stack", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "bottom-up" });
  await expect(viewer.rows().first()).toContainText("parse_input");
  await expect(page.getByLabel("Call stack", { exact: true })).toContainText(/parse_input.*first_phase.*main/);
  await viewer.rows().first().locator(".twisty").click();
  await expect(viewer.rows().nth(1)).toContainText("first_phase");

  await page.getByRole("searchbox", { name: "Search" }).fill("second_phase");
  await page.getByLabel("Stack mode").selectOption("user-only");
  await expect(viewer.rows().first()).toContainText("render_page");
  await page.getByRole("columnheader", { name: /^Function/ }).click();
  await expect(viewer.rows().first()).toContainText("50%20");

  await page.getByRole("button", { name: "Whole run" }).click();
  const groups = { thread: "walker", process: "viewer", module: "viewer", file: "viewer.c", cpu: "CPU " };
  for (const [grouping, name] of Object.entries(groups)) {
    await page.getByLabel("Grouping").selectOption(grouping);
    await viewer.rest();
    const group = viewer.rows().filter({ has: page.locator(".name", { hasText: name }) }).last();
    await group.locator(".twisty").click();
    await expect(viewer.rows().locator(".name[data-kind]").first()).toBeVisible();
  }
});

test("the Top-down tree and Caller/Callee share the selected function", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "top-down" });
  await viewer.row("second_phase").click();
  await viewer.show("Caller/Callee");
  await expect(viewer.rows("Caller")).toHaveText([/main/]);
  await expect(viewer.rows("Callee").first()).toContainText("render_page");

  await viewer.rows("Callee").first().click();
  await expect(viewer.selected).toContainText("render_page");
  await expect(viewer.rows("Caller")).toHaveText([/second_phase/]);
  await page.goBack();
  await expect(viewer.selected).toContainText("second_phase");
});

test("the flame graph zooms, inverts and searches", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "flame-graph" });
  const column = await viewer.flameColumn(0.2);
  expect(column.join(" ")).toMatch(/main first_phase parse_input/);
  await viewer.pointAtFlame(0.2, column.indexOf("first_phase"));
  await expect(viewer.tooltip).toContainText(/Total\d+\.\d+s \(\d+\.\d%\)Moduleviewer/);
  await page.mouse.down();
  await page.mouse.up();
  await expect(page.getByRole("button", { name: "Reset zoom" })).toBeVisible();
  expect(await viewer.flameColumn(0.8)).toContain("parse_input");

  await page.getByRole("button", { name: "Reset zoom" }).click();
  await page.getByRole("searchbox", { name: "Search" }).fill("DESCEND");
  await expect(page.getByLabel("Legend")).toContainText("Matches the search");
  await page.getByRole("button", { name: "Inverted" }).click();
  await expect.poll(async () => (await viewer.flameColumn(0.5, 8)).join(" ")).toMatch(/^All samples (descend ){5}walker/);
});

test("the flame chart is in time order", async ({ viewer, fathom }) => {
  // The chart has a gap wherever the thread was preempted, so this finds where its samples are densest.
  const momentIn = (name: string): number => {
    const spread = "lead(time_ns, 4) over (order by time_ns) - lag(time_ns, 4) over (order by time_ns)";
    const moments = `select time_ns, ${spread} as spread from samples where function = '${name}'`;
    return fathom.number("phases", `select time_ns * 1.0 / elapsed_ns from (${moments}) as moments, runs where spread is not null order by spread limit 1`);
  };
  await viewer.open({ run: "phases", view: "flame-chart" });
  const near = async (share: number): Promise<string[]> => {
    const names = [];
    for (const offset of [0, 0.004, -0.008]) {
      names.push(...(await viewer.flameColumn(share + offset, 9)));
    }
    return names;
  };
  expect(await near(momentIn("parse_input"))).toContain("first_phase");
  expect(await near(momentIn("render_page"))).toContain("second_phase");
});

test("each transform is one key, with a breadcrumb and Back as undo", async ({ page, viewer }) => {
  const apply = async (name: string, key: string, crumb: string): Promise<void> => {
    await viewer.open({ run: "phases", view: "flame-graph", function: `viewer/${name}` });
    await viewer.flameSeconds();
    await page.keyboard.press(key);
    await expect(viewer.crumbs).toContainText(crumb);
  };
  const column = async (share: number): Promise<string> => (await viewer.flameColumn(share)).join(" ");

  await apply("walker", "f", "Focus walker");
  await expect.poll(() => column(0.5)).toMatch(/^All samples walker (descend ){4}descend/);
  await viewer.pointAtFlame(0.5, 2);
  await page.mouse.down({ button: "right" });
  await page.mouse.up({ button: "right" });
  await page.keyboard.press("r");
  await expect(viewer.crumbs).toContainText(/Focus walker.*Collapse recursion descend/);
  await expect.poll(() => column(0.5)).toBe("All samples walker descend");
  await page.goBack();
  await expect(viewer.crumbs).not.toContainText("Collapse recursion");

  await apply("first_phase", "m", "Merge first_phase");
  await expect.poll(() => column(0.2)).toMatch(/main parse_input/);
  await apply("first_phase", "d", "Drop first_phase");
  await expect.poll(() => column(0.2)).not.toContain("parse_input");
  await apply("main", "c", "Collapse library viewer");
  await expect.poll(() => column(0.6)).toMatch(/ viewer$/);
});

test("the keyboard alone reaches the views, a row and its source", async ({ page, viewer }) => {
  await viewer.open({ run: "phases" });
  await expect(page.getByLabel("Trust")).toBeVisible();
  await page.keyboard.press("?");
  await expect(page.getByRole("dialog", { name: "Keys" })).toContainText("Merge it into its callers");
  await page.keyboard.press("Escape");
  await page.keyboard.press("2");
  await expect(viewer.selected).toContainText("parse_input");
  await page.keyboard.press("v");
  await page.keyboard.press("ArrowDown");
  await expect(viewer.selected).toContainText("render_page");
  await page.keyboard.press("Enter");
  await expect(viewer.rows("Source").filter({ hasText: "void render_page" })).toHaveAttribute("aria-selected", "true");
});

test("a target's names stay text in the page and in CSV", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "bottom-up" });
  await viewer.row(MARKUP).click();
  await expect(viewer.selected).toContainText(MARKUP);
  await page.getByRole("button", { name: "Copy as CSV" }).click();
  const csv = await viewer.clipboard();
  expect(csv).toContain(`0,${MARKUP},`);
  expect(csv).toContain("0,'=1+1,");

  await page.keyboard.press("f");
  await viewer.show("Flame Graph");
  expect(await viewer.flameColumn(0.5, 2)).toEqual(["All samples", MARKUP]);
  await expect(page.locator("body script")).toHaveCount(0);
});

test("the run's log and the self-check are shown", async ({ page, viewer }) => {
  await viewer.open({ run: "phases", view: "log" });
  await expect(page.locator(".log")).toContainText(/records .*viewer every 1 ms/);
  await page.getByRole("link", { name: "Self-check" }).click();
  await expect(page.getByRole("row", { name: /hotspots ptrace/ })).toContainText(/Ready|Limited/, { timeout: 60_000 });
});

test.describe("on a dark HiDPI screen", () => {
  test.use({ deviceScaleFactor: 2, colorScheme: "dark" });

  test("canvases have a pixel for each of the screen's, and nothing overflows", async ({ page, viewer }) => {
    await viewer.open({ run: "phases", view: "flame-graph" });
    await viewer.flameSeconds();
    const ratio = (canvas: HTMLCanvasElement): number => canvas.width / canvas.clientWidth;
    await expect.poll(() => viewer.flame.locator("canvas").evaluate(ratio)).toBe(2);
    await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");
    const overflowing = (bars: Element[]): number => bars.filter((bar) => bar.scrollWidth > bar.clientWidth).length;
    expect(await page.locator(".top, .bar").evaluateAll(overflowing)).toBe(0);
  });
});
