// A run from the Collect form to its end, over a network that fails.

import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { Fathom } from "../support/fathom.ts";
import { expect, test } from "../support/test.ts";

const ALLOCATE = `import os, sys, time
print("ready", os.getpid(), flush=True)
while not os.path.exists(sys.argv[1]):
    block = bytearray(3_000_000)
    time.sleep(0.05)
`;

test.use({ expectsRefusals: true });

test("a live run outlasts a cut and a restart, keeps its sort, and its program can be ended", async ({ page, viewer, context }) => {
  const own = new Fathom();
  const stop = join(own.folder, "stop");
  const clock = page.getByText(/^Recording \d/);
  const outage = page.getByRole("status").filter({ hasText: "This page goes on by itself" });
  const expectRefreshes = async (): Promise<void> => {
    await expect(outage).toHaveCount(0);
    await expect(clock).not.toHaveText(await clock.innerText());
  };
  try {
    writeFileSync(join(own.folder, "allocate.py"), ALLOCATE);
    await own.serve();
    await page.goto(own.linkTo({ view: "collect" }));
    await page.getByLabel("Command", { exact: true }).fill(`python3 ${join(own.folder, "allocate.py")} ${stop}`);
    await page.getByRole("radio", { name: /^Memory Consumption/ }).check();
    await page.getByRole("button", { name: "Start" }).click();
    const heading = page.getByRole("table", { name: "Allocations by Line" }).locator("th.number").last();
    await heading.getByRole("button").click();
    await expectRefreshes();
    await expect(heading).toHaveAttribute("aria-sort", "descending");

    await context.setOffline(true);
    await expect(outage).toContainText("The server does not answer");
    await expect(heading).toBeVisible();
    await context.setOffline(false);
    await expectRefreshes();

    await own.endPrograms();
    await own.serveAgain();
    await expect(outage).toContainText("needs its token");
    // As when the new link opens in another tab.
    await context.request.get(own.link);
    await expectRefreshes();
    await expect(page.getByRole("alert")).toHaveCount(0);
    own.run("export", "last", "-o", "live.html");

    await page.getByRole("button", { name: "Stop" }).dblclick();
    const notice = page.getByRole("status").filter({ hasText: "still running" });
    const pid = /process (\d+)/.exec(await notice.innerText())?.[1] ?? "";
    expect(own.run("report", "last", "log")).toContain(`ready ${pid}`);
    await page.getByRole("link", { name: "Runs" }).click();
    await expect(page.getByText("still running")).toHaveAttribute("title", new RegExp(`process ${pid}\\.`));
    await page.goBack();
    await notice.getByRole("button", { name: "End the program" }).click();
    await expect(notice).toHaveCount(0);
    await expect.poll(() => existsSync(`/proc/${pid}`)).toBe(false);
    await expect(page.getByRole("alert")).toHaveCount(0);

    await page.getByRole("link", { name: "Runs" }).click();
    await page.getByRole("button", { name: /^Edit/ }).click();
    await expect(page.getByText("still running")).toHaveCount(0);
    await page.getByLabel("Note").fill("half a no");
    await context.setOffline(true);
    await expect(outage).toBeVisible();
    await context.setOffline(false);
    await expect(outage).toHaveCount(0);
    await expect(page.getByLabel("Note")).toHaveValue("half a no");

    await page.goto(pathToFileURL(join(own.folder, "live.html")).href);
    await expect(page.getByText(/^Exported [\d.]+s into the run$/)).toBeVisible();
    await expect(page.getByRole("table", { name: "Allocations by Line" })).toBeVisible();
    await expect(clock).toHaveCount(0);
    await viewer.rest();
  } finally {
    writeFileSync(stop, "");
    await own.close();
  }
});

test("a snapshot's environment goes on to the next run, whose form, log, link and row are in order", async ({ page, viewer, fathom }) => {
  const script = String.raw`printf '\033[1;31mfirst\033[0m %s\n' "$SHOP_MODE"; seq 100000; echo last`;
  const name = "Long-Name-".repeat(6);
  Object.assign(process.env, { SHOP_MODE: "two words", SHOP_PASSWORD: "hunter2" });
  try {
    fathom.run("collect", "snapshot", "--name", "variables", "--", "sh", "-c", script);
  } finally {
    delete process.env.SHOP_MODE;
    delete process.env.SHOP_PASSWORD;
  }
  await viewer.open({ run: "variables", view: "analysis" });
  await page.getByLabel("Run next").getByRole("button", { name: "Collect Hotspots" }).click();
  await expect(page.getByLabel("Environment")).toHaveValue("SHOP_MODE='two words' SHOP_PASSWORD=***");
  await expect(page.getByLabel("Command line")).toContainText("SHOP_PASSWORD has a credential");
  await page.getByLabel("Environment").fill("SHOP_MODE='two words'");
  await page.getByLabel("Working folder").fill("~/my src");
  await expect(page.getByLabel("Command line")).toContainText("cd ~/'my src' && SHOP_MODE='two words' fathom collect");
  await page.getByLabel("Working folder").fill("");
  await page.getByLabel("Name", { exact: true }).fill(name);
  await page.getByLabel("Interval").fill("9s");
  await page.getByRole("button", { name: "Start" }).click();
  await expect(page.getByRole("alert")).toHaveText("Invalid value '9s' for “Interval”: it must be from 0.1ms to 1s.");
  await page.getByLabel("Interval").fill("");
  await page.getByRole("button", { name: "Start" }).click();

  await expect(page.locator("#run-title")).toContainText(name);
  await expect(page.getByText(/^Recording \d/)).toHaveCount(0);
  await viewer.show("Log");
  await expect(page.locator(".log")).toContainText(/first two words\s1\s2\s.*\[Fathom has left out [\d.]+ kB here.*100000\slast/s);
  await expect(page.locator(".log .bold[data-colour=red]")).toHaveText("first");
  await page.getByRole("button", { name: "Share" }).click();
  await page.getByRole("button", { name: "Create link" }).dblclick();
  await expect(page.getByLabel("Shared link")).toHaveCount(1);
  const shares = await page.request.get(new URL(`api/shares?run=${name}`, page.url()).href);
  expect(await shares.json()).toMatchObject({ shares: [{}], others: [] });
  await page.keyboard.press("Escape");

  await page.getByRole("link", { name: "Collect" }).click();
  await expect(page.getByLabel("Environment")).toHaveValue("SHOP_MODE='two words'");
  await expect(page.getByLabel("Name", { exact: true })).toHaveValue("");

  await page.setViewportSize({ width: 1024, height: 720 });
  await page.getByRole("link", { name: "Runs" }).click();
  await page.getByLabel("Find runs").fill("lONG-nAME ");
  await expect(page.getByRole("button", { name: /^Delete/ })).toBeInViewport({ ratio: 1 });
  await page.getByLabel("Find runs").fill("no such run");
  await expect(page.getByText("No run matches “no such run”.")).toBeVisible();
  await page.getByRole("button", { name: "Show all runs" }).click();
  await expect(page.getByRole("row", { name: /variables/ })).toBeVisible();
});
