import { resolve } from "node:path";

import { expect, test } from "../support/test.ts";

const workloads = resolve(import.meta.dirname, "../../workloads");

test("Python frames have their own colour and source, and the interpreter's can be shown", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "hotspots", "--name", "script", "--", "python3", `${workloads}/scripted.py`, "shares");
  await viewer.open({ run: "script", view: "flame-graph", colour: "language" });
  await expect(page.getByLabel("Legend")).toContainText("Python");
  await viewer.show("Bottom-up");
  await expect(viewer.rows().first()).toContainText("hot");
  await viewer.rows().first().click();
  await page.keyboard.press("7");
  await expect(viewer.rows("Source").filter({ hasText: "The hot line" })).toHaveAttribute("aria-selected", "true");
  await expect(page.getByRole("grid", { name: "Assembly" })).toBeHidden();

  await viewer.show("Caller/Callee");
  await expect(viewer.rows("Caller").first()).toContainText("timed");
  await expect(viewer.rows("Callee").filter({ hasText: /python/ })).toHaveCount(0);
  await page.getByLabel("Interpreter frames").check();
  await expect(viewer.rows("Callee").first()).toContainText("python");
  await page.reload();
  await expect(page.getByLabel("Interpreter frames")).toBeChecked();
});

test("a task is a box on the timeline, a filter and a group", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "hotspots", "--name", "tasks", "--", "python3", `${workloads}/compilers.py`, "tasks");
  await viewer.open({ run: "tasks", view: "bottom-up", group: "task" });
  await expect(viewer.row("parse")).toBeVisible();
  const share = fathom.number("tasks", "select (start_ns + duration_ns / 2.0) / elapsed_ns from tasks, runs");
  await expect(async () => {
    await viewer.pointAtTrack(/^Tasks/, share);
    await expect(viewer.tooltip).toContainText(/parse.*Domainapp/, { timeout: 500 });
  }).toPass();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await expect(viewer.crumbs).toContainText("During parse");
  await expect(viewer.rows()).toHaveCount(1);
  await page.getByLabel("Task", { exact: true }).selectOption("");
  await expect(viewer.row("[outside any task]")).toBeVisible();
});
