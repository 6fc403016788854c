import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";

import type { Fathom } from "../support/fathom.ts";
import { expect, test } from "../support/test.ts";

function record(fathom: Fathom): void {
  if (!fathom.run("list").includes("before")) {
    fathom.run("collect", "hotspots", "--name", "before", "--repeat", "4", "--", fathom.build("drifting"), "60");
    fathom.run("collect", "hotspots", "--name", "after", "--repeat", "4", "--", fathom.build("drifting", "-DNEWER"), "180");
  }
}

test("two runs are picked and compared, down to the line", async ({ page, viewer, fathom }) => {
  record(fathom);
  await page.goto(fathom.link);
  await page.getByRole("row", { name: /after/ }).getByRole("checkbox").check();
  await page.getByRole("row", { name: /before/ }).getByRole("checkbox").check();
  await page.getByRole("button", { name: "Compare" }).click();
  await expect(page.getByLabel("Verdict")).toContainText("SlowerCPU Time went from");
  await expect(viewer.rows().first()).toContainText(/^varying.*\+\d+\.\d% to \+\d+\.\d%Slower/);
  await expect(viewer.row("constant")).toContainText("No detectable change");
  await page.getByText("What else differs").click();
  await expect(page.getByLabel("Verdict").getByRole("row", { name: /Command/ })).toContainText(/drifting 60.*drifting 180/);

  await page.getByLabel("Rows").selectOption("line");
  await expect(viewer.rows().first()).toContainText("The line that varies");
  await page.getByRole("button", { name: "Swap" }).click();
  await page.reload();
  await expect(viewer.rows().first()).toContainText(/Faster.*The line that varies/);

  await page.getByRole("button", { name: "Open as SQL" }).click();
  await expect(viewer.rows().first()).toContainText("varying");
});

test("a long headline wraps, and leaves the notes and the other differences in sight", async ({ page, viewer, fathom }) => {
  record(fathom);
  await page.setViewportSize({ width: 1280, height: 720 });
  await viewer.open({ run: "after", base: "before", view: "compare" });
  const verdict = page.getByLabel("Verdict");
  await verdict.locator("strong").evaluate((headline) => {
    headline.append(" But elapsed time went from 10.000s to 20.000s (+100.0%).".repeat(3));
  });
  await expect(verdict.locator(".hint")).toBeInViewport({ ratio: 1 });
  await expect(verdict.getByText("What else differs")).toBeInViewport({ ratio: 1 });
});

test("the differential keeps removed code, and two sides zoom together", async ({ page, viewer, fathom }) => {
  record(fathom);
  await viewer.open({ run: "after", base: "before", view: "compare", show: "differential", transform: "focus:/main" });
  await expect(viewer.flame).toHaveAttribute("aria-label", "Flame graph of both sides");
  // The verdict comes by a request of its own, and moves the graph down.
  await expect(page.getByLabel("Verdict").locator("strong")).toBeVisible();
  // From the left: added 40, constant 200, retired 40 and varying 240.
  await viewer.pointAtFlame(0.5, 2);
  await expect(viewer.tooltip).toContainText(/^retired.*gone/);

  await page.getByRole("button", { name: "Side by side" }).click();
  const [base, changed] = [page.getByRole("group", { name: "Base" }).getByRole("application"), page.getByRole("group", { name: "New" }).getByRole("application")];
  await expect(changed).toHaveAttribute("aria-label", / of 0\.3/);
  await changed.click({ position: { x: 560, y: 45 } });
  await expect(viewer.selected).toContainText("varying");
  await expect(page.getByRole("button", { name: "Reset zoom" })).toBeVisible();
  await viewer.rest();
  await base.hover({ position: { x: 20, y: 45 } });
  await expect(viewer.tooltip).toContainText(/^varying/);
  // The base is a third as wide, on the scale that both have.
  await base.hover({ position: { x: 400, y: 45 } });
  await expect(viewer.tooltip).toHaveCount(0);
});

test("a function that only the base has opens there, also for SQL and for a guest", async ({ page, viewer, fathom }) => {
  record(fathom);
  await viewer.open({ run: "after", base: "before", view: "compare" });
  await viewer.row("retired").click();
  await viewer.show("Source");
  await expect(page.getByText(/In the base: .* before/)).toBeVisible();
  await expect.poll(() => viewer.state("base-source")).toBe("true");

  await page.getByRole("button", { name: "Share" }).click();
  await page.getByRole("button", { name: "Create link" }).click();
  await page.goto(await page.getByLabel("Shared link").inputValue());
  await expect(page.getByText(/In the base: .* before/)).toBeVisible();
  await page.getByRole("button", { name: "Open as SQL" }).click();
  await expect(page).toHaveURL(/view=sql/);
  await expect(viewer.rows().first()).toContainText("drifting.c");
});

test("a row opens the source of either side, and Source goes from one to the other", async ({ page, viewer, fathom }) => {
  record(fathom);
  const line = viewer.rows("Source").filter({ hasText: "The line that varies" });
  const side = (name: string) => page.getByRole("group", { name: "Side" }).getByRole("button", { name });
  await viewer.open({ run: "after", base: "before", view: "compare", by: "line" });
  await viewer.rows().filter({ hasText: "The line that varies" }).click();
  await page.getByRole("button", { name: "Base's source" }).click();
  await expect(side("Base")).toHaveAttribute("aria-pressed", "true");
  await expect(line).toHaveAttribute("aria-selected", "true");
  expect(viewer.state("line")).toBe("7");
  const inBase = await line.innerText();

  await viewer.rows("Source").filter({ hasText: "void varying" }).click();
  await side("New").click();
  await expect(side("New")).toHaveAttribute("aria-pressed", "true");
  await expect(viewer.cursor).toContainText("void varying");
  expect(await line.innerText()).not.toBe(inBase);
  await page.goBack();
  await expect(page.getByText(/In the base: .* before/)).toBeVisible();

  await viewer.open({ run: "after", base: "before", view: "compare" });
  await viewer.row("constant").click();
  await page.keyboard.press("Shift+Enter");
  await expect(side("Base")).toHaveAttribute("aria-pressed", "true");
  await page.goBack();
  await viewer.row("added").click();
  await expect(page.getByRole("button", { name: "Base's source" })).toBeDisabled();
  await page.getByRole("button", { name: "New source" }).click();
  await expect(viewer.cursor).toContainText("void added");
  await side("Base").click();
  await expect(page.getByText("The base has no samples of this function.")).toBeVisible();
  await expect.poll(() => viewer.state("base-source")).toBeNull();

  await viewer.open({ run: "after", base: "before", view: "compare", by: "line" });
  await viewer.rows().filter({ hasText: "The line that varies" }).click({ button: "right" });
  for (const name of ["Open source", "Open source in the base"]) {
    await expect(viewer.menu.getByRole("menuitem", { name, exact: true })).toHaveAttribute("href", /[?&]line=7(&|$)/);
  }
});

test("a picked line is found on the other side after an edit has moved it", async ({ page, viewer, fathom }) => {
  record(fathom);
  const workloads = resolve(import.meta.dirname, "../../workloads");
  const folder = join(fathom.folder, "edited");
  mkdirSync(folder);
  writeFileSync(join(folder, "drifting.c"), `\n\n\n${readFileSync(join(workloads, "drifting.c"), "utf8")}`);
  execFileSync("cc", ["-O2", "-g", "-I", workloads, "-o", "drifting", "drifting.c"], { cwd: folder });
  fathom.run("collect", "hotspots", "--name", "edited", "--", join(folder, "drifting"));
  await viewer.open({ run: "edited", base: "before", view: "source", function: "/varying", line: "9" });
  await expect(viewer.cursor).toContainText("void varying");
  await page.getByRole("group", { name: "Side" }).getByRole("button", { name: "Base" }).click();
  await expect.poll(() => viewer.state("line")).toBe("6");
  await expect(viewer.cursor).toContainText("void varying");
});

test("two ranges of one run are compared", async ({ page, viewer, fathom }) => {
  const turn = fathom.number("phases", "select max(time_ns) * 1.0 / max(elapsed_ns) from samples, runs where function = 'parse_input'");
  await viewer.open({ run: "phases" });
  await expect(page.locator(".hotspots")).toBeVisible();
  await page.keyboard.press("b");
  await expect(page.getByText("Choose a base run")).toBeVisible();
  await viewer.dragTimeline(0.02, turn - 0.02);
  await page.getByRole("button", { name: "Make this range the base" }).click();
  await viewer.dragTimeline(turn + 0.02, 0.98);
  await expect(viewer.row("parse_input")).toContainText("gone");
  await expect(viewer.row("render_page")).toContainText("new");
  await expect(page.getByLabel("Verdict")).toContainText("only sampling noise is known");
  await viewer.row("parse_input").dblclick();
  await expect(viewer.rows("Source").filter({ hasText: "The hottest line" })).toBeVisible();
  await expect(page.getByText(/In the base: .* from /)).toBeVisible();
});
