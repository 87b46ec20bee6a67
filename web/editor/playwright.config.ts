import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

const onPath = (name: string) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name));
const chromium =
  process.env.CHROMIUM ?? ["chromium", "chromium-browser", "google-chrome"].flatMap(onPath).find(existsSync);

export default defineConfig({
  workers: 1,
  timeout: 90_000,
  expect: { timeout: 45_000 }, // the first picture waits for torch to be imported
  reporter: "list",
  use: {
    viewport: { width: 1440, height: 800 },
    screenshot: "only-on-failure",
    actionTimeout: 15_000,
    launchOptions: {
      executablePath: chromium,
      args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
    },
  },
  projects: [
    { name: "tests", testMatch: "tests/*.test.ts" },
    { name: "benchmark", testMatch: "scripts/benchmark.ts", timeout: 300_000 },
    { name: "screenshot", testMatch: "scripts/screenshot.ts", timeout: 900_000 },
  ],
});
