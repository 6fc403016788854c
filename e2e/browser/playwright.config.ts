import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { type Project, defineConfig } from "@playwright/test";

/** The path of a browser: the value of `variable`, or else the first of these programs on the PATH. */
function findBrowser(variable: string, ...names: string[]): string {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const places = names.flatMap((name) => folders.map((folder) => join(folder, name)));
  const found = process.env[variable] ?? places.find((place) => existsSync(place));
  if (found === undefined) {
    throw new Error(`${names.join(" or ")} is not on the PATH. Run scripts/test, or set ${variable} to its path.`);
  }
  return found;
}

/** Firefox reaches only the tests' server, which it knows by its address. */
const NO_BACKGROUND_NETWORKING = {
  "network.dns.disabled": true,
  "network.trr.mode": 5,
  "network.proxy.type": 0,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "services.settings.server": "data:,#remote-settings-dummy/v1",
  "app.normandy.enabled": false,
  "app.update.disabledForTesting": true,
  "browser.region.network.url": "",
  "browser.safebrowsing.update.enabled": false,
  "datareporting.policy.dataSubmissionEnabled": false,
  "datareporting.healthreport.uploadEnabled": false,
  "dom.push.connection.enabled": false,
  "extensions.update.enabled": false,
  "extensions.systemAddon.update.enabled": false,
  "media.gmp-manager.updateEnabled": false,
};

export const chromium = {
  name: "chromium",
  testIgnore: "firefox.spec.ts",
  use: {
    permissions: ["clipboard-read", "clipboard-write"],
    launchOptions: {
      executablePath: findBrowser("FATHOM_CHROMIUM", "chromium", "chromium-browser"),
      args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
    },
  },
} satisfies Project;

// The system's own Firefox, which this channel drives through WebDriver BiDi.
const firefox = {
  name: "firefox",
  testMatch: "firefox.spec.ts",
  use: {
    browserName: "firefox" as const,
    channel: "moz-firefox",
    launchOptions: {
      executablePath: findBrowser("FATHOM_FIREFOX", "firefox-esr", "firefox"),
      firefoxUserPrefs: NO_BACKGROUND_NETWORKING,
      // Without it, a release build ignores `services.settings.server`.
      env: { ...process.env, MOZ_REMOTE_SETTINGS_DEVTOOLS: "1" },
    },
  },
} satisfies Project;

export default defineConfig({
  testDir: "tests",
  workers: 1,
  forbidOnly: true,
  timeout: 120_000,
  expect: { timeout: 30_000 },
  reporter: "list",
  use: { viewport: { width: 1280, height: 720 }, screenshot: "only-on-failure" },
  projects: [chromium, firefox],
});
