import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { Fathom } from "../support/fathom.ts";
import { expect, test } from "../support/test.ts";
import { Viewer } from "../support/viewer.ts";

test("a shared link opens the very view in a clean browser, read-only, until it is revoked", async ({ page, viewer, fathom, browser }) => {
  await viewer.open({ run: "phases", view: "bottom-up", search: "50%20+a&b é" });
  await page.getByRole("button", { name: "Share" }).click();
  await expect(page.getByRole("dialog")).toContainText("Only this machine can reach");
  await page.getByRole("button", { name: "Create link" }).click();
  const link = await page.getByLabel("Shared link").inputValue();

  const clean = await browser.newContext();
  try {
    const guest = new Viewer(await clean.newPage(), fathom);
    await guest.page.goto(link);
    // An interrupt's work may add a row of the kernel's.
    await expect(guest.rows().first()).toHaveText(/50%20\+a&b é/);
    await expect(guest.row("parse_input")).toHaveCount(0);
    await expect(guest.page.getByRole("button", { name: "Share" })).toHaveCount(0);
    await expect(guest.page.getByRole("navigation", { name: "Fathom" }).getByRole("link")).toHaveText(["Runs", "SQL"]);
    await guest.rows().first().click({ button: "right" });
    await expect(guest.menu.getByRole("menuitem", { name: "Open source" })).toHaveAttribute("href", /share=/);
    await expect(guest.menu.getByRole("menuitem", { name: /history/ })).toHaveCount(0);
    await guest.page.keyboard.press("Escape");
    await guest.page.getByRole("button", { name: "Open as SQL" }).click();
    await expect(guest.page).toHaveURL(/view=sql/);
    await guest.page.reload();
    await expect(guest.rows().first()).toContainText("50%20");
    await guest.page.getByRole("link", { name: "Runs" }).click();
    await expect(guest.page.getByRole("table", { name: "Runs" }).getByRole("link")).toHaveCount(1);
    await expect(guest.page.getByRole("button", { name: /Delete|Edit|Import/ })).toHaveCount(0);

    await page.getByRole("button", { name: "Revoke" }).click();
    await expect(page.getByLabel("Shared link")).toHaveCount(0);
    await guest.page.goto(link);
    await expect(guest.page.getByText("This link has been revoked")).toBeVisible();
  } finally {
    await clean.close();
  }
});

test("Share offers only the links to this view, names the others, and has secrets only if asked", async ({ page }) => {
  const own = new Fathom();
  try {
    for (const name of ["old", "new"]) {
      own.run("collect", "hotspots", "--name", name, "--", "true", "--password=hunter2");
    }
    own.run("share", "old", "new");
    await own.serve();
    for (const shown of ["***", "hunter2"]) {
      await page.goto(own.linkTo({ run: "new" }));
      await page.getByRole("button", { name: "Share" }).click();
      await page.getByRole("group", { name: "New link" }).getByRole("checkbox").setChecked(shown === "hunter2");
      await expect(page.getByRole("list", { name: "Other links" })).toContainText("r000hs old and r001hs new");
      await expect(page.getByLabel("Shared link")).toHaveCount(0);
      await page.getByRole("button", { name: "Create link" }).click();
      await expect(page.getByRole("list", { name: "Links to this view" })).toContainText("r001hs new");
      await page.goto(await page.getByLabel("Shared link").inputValue());
      await expect(page.locator("#run-title")).toContainText(`--password=${shown}`);
    }
    await page.goto("about:blank");
  } finally {
    await own.close();
  }
});

test("it all works behind a reverse proxy under a path prefix", async ({ page, viewer, fathom }) => {
  const behind = new Fathom(fathom.results);
  // Like nginx by default, it does not pass on the host that it was asked for.
  const proxy = createServer((asked, answer) => {
    const { host, port } = new URL(behind.link);
    const path = asked.url?.startsWith("/team/fathom/") ? asked.url.slice("/team/fathom".length) : "/outside-the-prefix";
    const onward = request({ host: "127.0.0.1", port, path, method: asked.method, headers: { ...asked.headers, host } }, (reply) => {
      reply.pipe(answer.writeHead(reply.statusCode ?? 502, reply.headers));
    });
    asked.pipe(onward.on("error", () => answer.destroy()));
  });
  try {
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    const address = `http://localhost:${(proxy.address() as AddressInfo).port}/team/fathom/`;
    await behind.serve("serve", "--public-url", address);
    await page.goto(`${address}${new URL(behind.link).search}&run=phases&view=flame-graph`);
    const seconds = await viewer.flameSeconds();
    await page.getByRole("button", { name: "Share" }).click();
    await expect(page.getByRole("dialog")).toContainText(`Anyone who can reach ${address}`);
    await page.getByRole("button", { name: "Create link" }).click();
    const link = await page.getByLabel("Shared link").inputValue();
    expect([link, fathom.run("share", "phases")].map((found) => found.split("?")[0])).toEqual([address, address]);

    await page.context().clearCookies();
    await page.goto(link);
    expect(await viewer.flameSeconds()).toBe(seconds);
    await page.goto("about:blank");
  } finally {
    proxy.close().closeAllConnections();
    await behind.close();
  }
});

test("the exported page works from disk with no network, and has only the controls that work", async ({ page, viewer, fathom }) => {
  const from = fathom.number("phases", "select max(time_ns) + 1 from samples where function = 'parse_input'");
  const file = join(fathom.folder, "phases.html");
  fathom.run("export", "phases", "--format", "html", "--range", `${from}ns:`, "-o", file);
  const fetched: string[] = [];
  page.on("request", (asked) => fetched.push(asked.url()));
  await page.context().setOffline(true);
  await page.goto(pathToFileURL(file).href);
  await expect(page.locator(".hotspots")).toContainText("<script>alert(1)</script>");
  await expect(page.locator(".hotspots")).not.toContainText("parse_input");
  await expect(page.getByRole("navigation").getByRole("link")).toHaveText(["Summary", "Bottom-up", "Top-down Tree", "Caller/Callee", "Flame Graph"]);
  await expect(page.getByRole("button", { name: /Share|SQL|Heat map|Source/ })).toHaveCount(0);

  for (const table of ["Bottom-up", "Top-down Tree", "Caller/Callee"]) {
    await viewer.show(table);
    await expect(viewer.row("render_page")).toBeVisible();
  }
  await viewer.show("Flame Graph");
  const whole = await viewer.flameSeconds();
  expect(whole).toBeCloseTo(fathom.number("phases", `select sum(weight) / 1e9 from samples where time_ns >= ${from}`), 2);
  await viewer.clickName(/^walker/, -63);
  await expect(viewer.tracks.first()).toHaveText(/^walker.*pinned/);
  await viewer.pointAtTrack(/^viewer/, 0.1);
  await expect(viewer.tooltip).toContainText(/Busy CPUs/);
  await viewer.dragTimeline(0.2, 0.6);
  await expect.poll(() => viewer.state("viewport")).not.toBeNull();
  await page.getByRole("searchbox", { name: "Search" }).fill("descend");
  await expect.poll(() => viewer.flameSeconds()).toBeLessThan(whole / 2);
  await viewer.flame.click({ position: { x: 600, y: 45 } });
  await page.reload();
  await expect(page.getByRole("button", { name: "Reset zoom" })).toBeVisible();
  await expect(page.getByRole("alert")).toHaveCount(0);
  expect(fetched.filter((url) => !/^(file|data):/.test(url))).toEqual([]);
});

test.describe("with a file that is refused", () => {
  test.use({ expectsRefusals: true });

  test("a bundle that is dropped on another server's page opens with its source", async ({ page, viewer }) => {
    await viewer.open({ run: "phases" });
    await page.getByRole("button", { name: "Share" }).click();
    const download = page.waitForEvent("download");
    await page.getByRole("button", { name: "Bundle" }).click();
    const bytes = [...readFileSync(await (await download).path())];

    const elsewhere = new Fathom();
    try {
      await elsewhere.serve();
      await page.goto(elsewhere.link);
      await expect(page.getByText("There are no runs yet")).toBeVisible();
      const choose = (text: string): Promise<void> =>
        page.getByLabel("Profile to import").setInputFiles({ name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from(text) });
      await choose("Dear diary");
      await expect(page.getByRole("alert")).toContainText("Cannot import notes.txt");
      const texts = { "first.txt": "Dear diary", "good.txt": "main;work 3\n", "last.txt": "Dear reader" };
      const files = Object.entries(texts).map(([name, text]) => ({ name, mimeType: "text/plain", buffer: Buffer.from(text) }));
      await page.getByLabel("Profile to import").setInputFiles(files);
      await expect(page.getByRole("alert")).toContainText(["Cannot import first.txt", "Cannot import last.txt"]);
      await expect(page.locator(".hotspots")).toContainText("work");
      await expect(viewer.timeline).toHaveCount(0);

      const dataTransfer = await page.evaluateHandle((bytes) => {
        const dropped = new DataTransfer();
        dropped.items.add(new File([new Uint8Array(bytes)], "phases.fathom"));
        return dropped;
      }, bytes);
      await page.dispatchEvent("body", "drop", { dataTransfer });
      await expect(page.locator(".hotspots")).toContainText("parse_input");
      await viewer.show("Source");
      await expect(viewer.rows("Source").filter({ hasText: "The hottest line" })).toBeVisible();
      await page.goto("about:blank");
    } finally {
      await elsewhere.close();
    }
  });
});
