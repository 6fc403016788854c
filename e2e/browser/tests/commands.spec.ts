import { expect, test } from "../support/test.ts";

test("process churn leads to the commands, and a command to its samples", async ({ page, viewer, fathom }) => {
  const script = "for i in $(seq 300); do basename /a/b; done >/dev/null; sleep 0.2";
  fathom.run("collect", "hotspots", "--name", "churn", "--", "sh", "-c", script);
  await viewer.open({ run: "churn" });
  await page.getByLabel("Findings").getByRole("listitem").filter({ hasText: "Starting processes" }).getByRole("link").click();
  const commands = page.getByRole("table", { name: "Commands", exact: true });
  await expect(commands.getByRole("row", { name: /^basename/ })).toContainText(/^basename\d+.*sh$/);
  await expect(page.getByRole("table", { name: "Longest Chain of Commands" }).getByRole("row", { name: /sleep/ })).toBeVisible();
  await commands.getByRole("link", { name: "basename" }).click();
  await expect(page).toHaveURL(/view=bottom-up.*group=command/);
  await expect(viewer.rows().first()).toContainText(/basename|sh/);
});

for (const [analysis, view] of [["hotspots", "summary"], ["threading", "threading"], ["snapshot", "analysis"]] as const) {
  test(`a failed program is said first in ${analysis}`, async ({ page, viewer, fathom }) => {
    const run = `failed-${analysis}`;
    expect(() => fathom.run("collect", analysis, "--name", run, "--", "sh", "-c", "exit 3")).toThrow();
    await viewer.open({ run, view });
    await expect(page.getByLabel("Findings").getByRole("listitem").first()).toContainText("The program failed with status 3");
    await expect(page.getByText("Status 3", { exact: true })).toBeVisible();
  });
}
