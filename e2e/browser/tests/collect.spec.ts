import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { Fathom } from "../support/fathom.ts";
import { expect, test } from "../support/test.ts";
import { Viewer } from "../support/viewer.ts";

test("a launch fills in live, pauses, stops, and is then renamed and deleted", async ({ page, viewer, fathom }) => {
  const stop = join(fathom.folder, "stop launch");
  try {
    await viewer.open({ view: "collect" });
    await page.getByLabel("Command", { exact: true }).fill(`./viewer '${stop}'`);
    await page.getByLabel("Working folder").fill(fathom.folder);
    await page.getByLabel("Name", { exact: true }).fill("live");
    await page.getByRole("button", { name: "Copy command" }).click();
    expect(await viewer.clipboard()).toBe(`cd ${fathom.folder} && fathom collect hotspots --name=live -- ./viewer '${stop}'`);
    await page.getByRole("button", { name: "Start" }).click();

    await expect(page.getByText(/^Recording \d/)).toBeVisible();
    await expect.poll(() => viewer.flameSeconds()).toBeGreaterThan(0);
    const early = await viewer.flameSeconds();
    await expect.poll(() => viewer.flameSeconds()).toBeGreaterThan(early);
    expect(await viewer.flameColumn(0.5)).toContain("until_told");

    await page.getByRole("button", { name: "Pause" }).click();
    await expect(page.getByText(/^Paused \d/)).toBeVisible();
    await page.getByRole("button", { name: "Resume" }).click();
    await page.getByRole("button", { name: "Mark" }).click();
    await expect.poll(() => fathom.number("live", "select count(distinct kind) from marks where kind in ('mark', 'paused')")).toBe(2);
    await page.getByRole("button", { name: "Stop" }).click();
    await expect(page.getByText(/^Recording \d/)).toHaveCount(0);
  } finally {
    writeFileSync(stop, "");
  }
  await viewer.show("Log");
  await expect(page.locator(".log")).toContainText(/Output\s+ready \d+/);

  await page.getByRole("link", { name: "Runs" }).click();
  const row = page.getByRole("row", { name: /stop launch/ });
  const id = await row.getByRole("link").innerText();
  await row.getByRole("button", { name: /Edit/ }).click();
  await page.getByLabel("Name").fill("renamed");
  await page.getByLabel("Note").fill("<b>after</b> the fix");
  await page.getByRole("button", { name: "Save" }).click();
  await expect(row).toContainText(/renamed.*<b>after<\/b> the fix/);
  await row.getByRole("button", { name: /Delete/ }).click();
  await expect(row).toHaveCount(0);
  expect(existsSync(join(fathom.results, id))).toBe(false);
});

test("a process is picked from the list and attached to", async ({ page, viewer, fathom }) => {
  const stop = join(fathom.folder, "stop attach");
  const pid = (await fathom.start(join(fathom.folder, "viewer"), stop)).replace("ready ", "");
  try {
    await viewer.open({ view: "collect" });
    await page.getByRole("button", { name: "Attach to a process" }).click();
    await page.getByLabel("Find a process").fill(stop);
    await page.getByRole("radio", { name: pid }).check();
    await page.getByLabel("Duration").fill("1s");
    await expect(page.getByLabel("Command line")).toHaveText(`fathom collect hotspots --duration=1s --pid=${pid}`);
    await page.getByRole("button", { name: "Start" }).click();
    await expect.poll(() => viewer.flameColumn(0.5)).toContain("until_told");
    await expect(page.getByText(/^Recording \d/)).toHaveCount(0);
  } finally {
    writeFileSync(stop, "");
  }
});

test.describe("with a launch that fails", () => {
  test.use({ expectsRefusals: true });

  test("the cause and the next step are shown", async ({ page, viewer }) => {
    await viewer.open({ view: "collect" });
    await page.getByLabel("Command", { exact: true }).fill("./no-such-program");
    await page.getByRole("button", { name: "Start" }).click();
    await expect(page.getByRole("alert")).toContainText(/no-such-program.*Check the path/);
  });
});

test("a launch on a host fills in live, and its program can be ended from here", async ({ page }) => {
  const fathom = new Fathom();
  try {
    // A local shell stands in for the host. scripts/test-hosts has the tests with a real sshd.
    process.env.FATHOM_SSH = `env --default-signal XDG_CACHE_HOME=${fathom.folder} TMPDIR=${fathom.folder} sh -c 'exec sh'`;
    await fathom.serve();
    delete process.env.FATHOM_SSH;
    fathom.build("viewer");
    const viewer = new Viewer(page, fathom);
    await viewer.open({ view: "collect" });
    await page.getByLabel("Host", { exact: true }).fill("web1");
    await page.getByLabel("Command", { exact: true }).fill("./viewer stop");
    await page.getByLabel("Working folder").fill(fathom.folder);
    await expect(page.getByLabel("Command line")).toHaveText(`fathom collect hotspots --ssh=web1 --remote-dir=${fathom.folder} -- ./viewer stop`);
    await page.getByRole("button", { name: "Start" }).click();

    await expect(page.getByText(/^Recording \d/)).toBeVisible();
    await expect.poll(() => viewer.flameSeconds()).toBeGreaterThan(0);
    await page.getByRole("button", { name: "Stop" }).click();
    await expect(page.getByText("is still running, on web1")).toBeVisible();
    await page.getByRole("button", { name: "End the program" }).click();
    await expect(page.getByText("is still running")).toHaveCount(0);
    expect(fathom.number("last", "select exit_code from runs")).toBe(143);
  } finally {
    writeFileSync(join(fathom.folder, "stop"), "");
    await fathom.close();
  }
});
