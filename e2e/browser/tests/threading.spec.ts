import { expect, test } from "../support/test.ts";

const FOR_WORK_SECONDS = "select sum(duration_ns) / 1e9 from waits where is_for_work";

test("a finding leads to the lock, and the lock to the line", async ({ page, viewer, fathom }) => {
  fathom.record("convoy", "threading", "teams", "convoy");
  await viewer.open({ run: "convoy" });
  await page.getByLabel("Findings").getByRole("listitem").filter({ hasText: "A lock convoy" }).getByRole("link").click();
  await expect(page.getByLabel("Locks").getByRole("link", { expanded: true })).toContainText("ledger_lock");
  await expect(page.getByLabel("Waiters")).toContainText(/pthread_mutex_lock ‹ take_ledger ‹ convoy/);

  await page.reload();
  await page.getByLabel("Waiters").getByRole("link", { name: /^teams\.c:\d+$/ }).first().click();
  const line = viewer.rows("Source").filter({ hasText: "The contended line" });
  await expect(line).toHaveAttribute("aria-selected", "true");
  await expect(line).toBeInViewport();
  await expect(viewer.crumbs).toContainText("Waits on ledger_lock");
});

test("a bar of the histogram filters the other views, and waits have flame graphs", async ({ page, viewer, fathom }) => {
  fathom.record("convoy", "threading", "teams", "convoy");
  await viewer.open({ run: "convoy", view: "threading" });
  await page.getByLabel("Flame graphs", { exact: true }).getByRole("link", { name: "Wall Time" }).click();
  const wall = await viewer.flameSeconds();
  const lives = fathom.number("convoy", "select sum(coalesce(end_ns, elapsed_ns) - start_ns) / 1e9 from threads, runs");
  expect(wall).toBeCloseTo(lives - fathom.number("convoy", FOR_WORK_SECONDS), 0);

  await page.keyboard.press("h");
  await page.getByRole("button", { name: /^2 busy, Ideal/ }).click();
  await expect(viewer.crumbs).toContainText("Busy CPUs 2");
  await viewer.show("Flame Graph");
  await expect.poll(() => viewer.flameSeconds()).toBeLessThan(wall / 2);
});

test("a pool's spare workers are set aside, until a switch that the link keeps brings them back", async ({ page, viewer, fathom }) => {
  fathom.record("convoy", "threading", "teams", "convoy");
  await viewer.open({ run: "convoy", view: "threading" });
  await expect(page.getByLabel("Locks").getByRole("link").filter({ hasText: "never" })).toContainText("waits for work");
  await page.getByLabel("Flame graphs", { exact: true }).getByRole("link", { name: "Wall Time" }).click();
  const forWork = fathom.number("convoy", FOR_WORK_SECONDS);
  await expect(page.getByLabel("Waiting for work")).toHaveText(`${forWork.toFixed(3)}s`);
  const shown = await viewer.flameSeconds();

  await page.getByLabel("Set aside waits for work").uncheck();
  await page.reload();
  await expect(page.getByLabel("Set aside waits for work")).not.toBeChecked();
  await expect.poll(() => viewer.flameSeconds()).toBeCloseTo(shown + forWork, 1);
});

test("the timeline tells a blocked thread's state and stack", async ({ page, viewer, fathom }) => {
  fathom.record("convoy", "threading", "teams", "convoy");
  await viewer.open({ run: "convoy", view: "threading", "track-order": "tree", "timeline-height": "420" });
  await expect(page.getByLabel("Thread states")).toContainText("On a lock");
  const spare = fathom.number("convoy", "select tid from waits where is_for_work order by duration_ns desc limit 1");
  await viewer.pointAtTrack(new RegExp(`\\(${String(spare)}\\)$`), 0.5);
  await expect(viewer.tooltip).toContainText(/Idle100\.0%.*spare_worker/);
});

test("a finding leads to the mutex that goroutines queue on, and that to the line", async ({ page, viewer, fathom }) => {
  fathom.run("collect", "threading", "--name", "goroutines", "--", fathom.buildGo("goroutines"), "1");
  await viewer.open({ run: "goroutines" });
  await page.getByLabel("Findings").getByRole("listitem").filter({ hasText: "queued on main.ledger" }).getByRole("link").click();
  await expect(page.getByLabel("Locks").getByRole("link", { expanded: true })).toContainText(/main\.ledger.* tasks/);
  await page.getByLabel("Waiters").getByRole("link", { name: /^goroutines\.go:\d+$/ }).first().click();
  await expect(viewer.rows("Source").filter({ hasText: "The contended line" })).toHaveAttribute("aria-selected", "true");
  await expect(viewer.crumbs).toContainText("Waits on main.ledger");
});
