// Every test gets a server with a real run named `phases`, and fails if the page logs an error or opens a dialog.

import { test as base, expect } from "@playwright/test";

import { Fathom } from "./fathom.ts";
import { Viewer } from "./viewer.ts";

interface Fixtures {
  viewer: Viewer;
  /** Whether the test makes requests fail, which the browser itself logs. */
  expectsRefusals: boolean;
}

export const test = base.extend<Fixtures, { fathom: Fathom }>({
  fathom: [
    // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
    async ({}, use) => {
      const fathom = new Fathom();
      try {
        fathom.run("collect", "hotspots", "--name", "phases", "--", fathom.build("viewer"));
        await fathom.serve();
        await use(fathom);
      } finally {
        await fathom.close();
      }
    },
    { scope: "worker", timeout: 120_000 },
  ],
  expectsRefusals: [false, { option: true }],
  viewer: async ({ page, fathom, expectsRefusals }, use) => {
    const errors: string[] = [];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => {
      const isRefusal = message.text().startsWith("Failed to load resource");
      if (["error", "warning"].includes(message.type()) && !(expectsRefusals && isRefusal)) {
        errors.push(message.text());
      }
    });
    page.on("dialog", (dialog) => {
      if (dialog.type() !== "confirm") {
        errors.push(`a dialog opened: ${dialog.message()}`);
      }
      void dialog.accept();
    });
    await use(new Viewer(page, fathom));
    expect(errors).toEqual([]);
  },
});

export { expect };

/** Skips the test unless the machine has what it needs. Under FATHOM_TEST_ALL=1 that is a failure. */
export function need(isThere: boolean, reason: string): void {
  if (!isThere) {
    expect(process.env.FATHOM_TEST_ALL, reason).not.toBe("1");
    console.log(`SKIPPED in ${test.info().title}: ${reason}`);
    test.skip();
  }
}
