import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { expect, test } from "../support/test.ts";

test("a label leads to a function's history, and a click to the step's comparison", async ({ page, viewer, fathom }) => {
  for (const [build, weight] of [100, 100, 900, 900].entries()) {
    writeFileSync(join(fathom.folder, "build.folded"), `main;parse ${String(weight)}\nmain;draw 300\n`);
    fathom.run("import", "build.folded", "--name", `build-${String(build)}`, "--label", "suite=<b>shop");
  }
  await viewer.open({ view: "runs" });
  await page.getByLabel("Find runs").fill("shop build-3");
  await expect(page.getByRole("table", { name: "Runs" }).getByRole("row")).toHaveCount(2);
  await page.getByRole("link", { name: "suite=<b>shop" }).click();
  await expect(page.getByRole("img", { name: "Samples of the whole program, in 4 runs" })).toBeVisible();

  await page.getByRole("table", { name: "Functions" }).getByRole("link", { name: "parse" }).click();
  await expect(page.getByRole("table", { name: "Largest steps" }).getByRole("row").last()).toContainText("+800 (+800%)");
  await page.reload();
  const plot = page.getByRole("img", { name: "Samples of parse, in 4 runs" });
  const position = { x: 0.62 * ((await plot.boundingBox())?.width ?? 0), y: 100 };
  await plot.hover({ position });
  await expect(viewer.tooltip).toContainText(/build-2.*Total900/);
  await plot.click({ position });
  await expect(page.getByLabel("Base", { exact: true }).locator("option:checked")).toContainText("build-1");
  await expect(viewer.row("parse")).toContainText("900");
});
