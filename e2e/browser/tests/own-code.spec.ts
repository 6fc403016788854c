import { expect, test } from "../support/test.ts";

const SCRIPT = `import difflib, time
def match_names():
    difflib.get_close_matches("profile", [f"pro{i}file" for i in range(300)])
while time.thread_time() < 0.7:
    match_names()
`;

test("the summary leads with the user's branch, and a package can be marked as theirs", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "hotspots", "--name", "names", "--", "python3", "-c", SCRIPT);
  await viewer.open({ run: "names" });
  const finding = page.getByLabel("Findings").getByRole("listitem").filter({ hasText: "Start there" });
  await expect(finding).toContainText(/^match_names takes.*get_close_matches in difflib/);
  await expect(page.getByLabel("Heaviest branch")).toContainText(/<module>.*match_names.*:3.*get_close_matches.*difflib/);

  await page.getByRole("button", { name: "Mark as mine: difflib", exact: true }).click();
  await expect(page.getByRole("button", { name: "Mark as not mine: difflib" })).toBeVisible();
  await expect(finding).not.toContainText(/^match_names/);

  await viewer.open({ run: "names", view: "bottom-up", group: "package" });
  await expect(viewer.rows().first()).toContainText(/difflib.*Your code/);
});
