import { expect, test } from "../support/test.ts";

test("the Collect form runs a load, and the summary has the cost of a request", async ({ page, viewer, fathom }) => {
  const program = fathom.build("serving");
  const pid = (await fathom.start(program, "4")).replace("ready ", "");
  await viewer.open({ view: "collect" });
  await page.getByRole("button", { name: "Attach to a process" }).click();
  await page.getByLabel("Find a process").fill(program);
  await page.getByRole("radio", { name: pid }).check();
  await page.getByRole("textbox", { name: "Load" }).fill("./serving load 30");
  await page.getByLabel("Working folder").fill(fathom.folder);
  await page.getByLabel("Iterations").fill("2");
  await page.getByRole("textbox", { name: "Requests" }).fill("30");
  await expect(page.getByLabel("Command line")).toContainText(`--repeat=2 --work=30 --pid=${pid} -- ./serving load 30`);
  await page.getByRole("button", { name: "Start" }).click();
  await page.getByRole("link", { name: "Summary" }).click();
  await expect(page.locator(".figures")).toContainText(/Per Request.*\(60 requests\)/);
});

test("runs of unknown work compare by share until their requests are typed", async ({ page, viewer, fathom }) => {
  const program = fathom.build("serving");
  for (const [name, milliseconds, requests] of [["slow", "19", "20"], ["quick", "1", "300"]] as const) {
    const pid = (await fathom.start(program, milliseconds)).replace("ready ", "");
    // A load that fails leaves the amount of work as unknown as no load does.
    const load = ["sh", "-c", `./serving load ${requests}; exit 1`];
    expect(() => fathom.run("collect", "hotspots", "--name", name, "--label", "suite=serving", "--pid", pid, "--", ...load)).toThrow();
  }
  await viewer.open({ run: "quick", base: "slow", view: "compare" });
  await expect(page.getByLabel("Verdict")).toContainText(/^Shares onlyHow much work each side did is unknown/);
  await expect(viewer.row("handle")).toContainText("Smaller share");
  for (const [field, requests] of [["Work of the base", "20"], ["Work of this run", "300"]] as const) {
    await page.getByLabel(field).fill(requests);
    await page.getByLabel(field).press("Enter");
  }
  await expect(page.getByLabel("Verdict")).toContainText(/^FasterCPU Time per request went from/);
  await page.getByRole("button", { name: "Swap" }).click();
  await expect(page.getByLabel("Verdict")).toContainText(/^SlowerCPU Time per request/);

  await viewer.open({ view: "history", label: "suite=serving", function: "/handle" });
  await expect(page.getByRole("img", { name: "Share of CPU Time of handle, in 2 runs" })).toBeVisible();
  await expect(page.getByText("How much work 2 of these runs did is unknown")).toBeVisible();
});
