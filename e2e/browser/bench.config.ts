import { defineConfig } from "@playwright/test";
import tests, { chromium } from "./playwright.config.ts";

export default defineConfig({ ...tests, testDir: "bench", timeout: 300_000, projects: [chromium] });
