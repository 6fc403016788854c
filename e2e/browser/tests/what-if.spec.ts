import { expect, need, test } from "../support/test.ts";

test.use({ expectsRefusals: true });

test("changes are picked from the ranking or by name, and stay in the link", async ({ page, viewer, fathom }) => {
  need(process.getuid?.() === 0, "wakers need root");
  fathom.run("collect", "threading", "--name", "gated", "--", fathom.build("changes"), "saturated");
  const predicted = (keys: string) => `${(fathom.number("gated", `select predicted_ns from what_if('${keys}')`) / 1e9).toFixed(3)}s,`;
  await viewer.open({ run: "gated" });
  await viewer.show("What If");
  const prediction = page.getByLabel("Prediction");

  await page.getByLabel("Gains").getByRole("checkbox", { name: /^inside/ }).check();
  await expect(prediction).toContainText(predicted("faster=inside=2"));
  await page.getByLabel("Factor of inside").fill("4");
  await page.keyboard.press("Enter");
  await page.getByLabel("Gains").getByRole("checkbox", { name: /^Without the lock gate/ }).check();
  await page.reload();
  await expect(page.getByLabel("Factor of inside")).toHaveValue("4");
  await expect(prediction).toContainText(predicted("faster=inside=4&without-lock=gate"));

  await page.getByRole("textbox", { name: "Function" }).fill("<b>absent");
  await page.getByRole("button", { name: "Make faster" }).click();
  await expect(prediction).toContainText("The run has no function <b>absent");
  await page.getByRole("button", { name: "Undo <b>absent" }).click();
  await page.getByRole("button", { name: "Open as SQL" }).click();
  await expect(page).toHaveURL(/sql=.*what_if.*inside/);

  await viewer.open({ run: "gated", view: "bottom-up", search: "inside" });
  await viewer.row("inside").click({ button: "right" });
  await viewer.choose("What if it were twice as fast?");
  await expect(page.getByLabel("Factor of inside")).toHaveValue("2");
});

test("a run without wakers says why it has no prediction", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "threading", "--engine", "ptrace", "--name", "no-wakers", "--", fathom.build("changes"), "prepare");
  await viewer.open({ run: "no-wakers", view: "what-if" });
  await expect(page.locator(".notice")).toContainText(/cannot see who woke whom\. Record it again as root/);
  await expect(page.getByRole("alert")).toHaveCount(0);
});
