/**
 * Rewrites docs/editor.png, from the graph that the editor opens on. Run it with `make editor-screenshot`.
 *
 * MODELS names a models folder that has the demo's VAE; without it, the VAE is downloaded.
 */

import { join } from "node:path";
import { expect, test } from "@playwright/test";
import { Editor } from "../tests/editor";
import { ROOT, Server } from "../tests/server";

const PROMPTS = process.env.PROMPTS?.split(";") ?? ["a red balloon over a meadow"];
const PICTURES = 6;
const PATIENCE = { timeout: 600_000 };

test.use({ viewport: { width: 1440, height: 760 }, deviceScaleFactor: 1.5 });

test("screenshot", async ({ page }) => {
  const server = await new Server(process.env.MODELS ? ["--models", process.env.MODELS] : []).start();
  try {
    const editor = new Editor(page);
    await page.goto(server.url);
    await expect(page.getByText(/to run|to download/)).toBeVisible();
    for (const button of await page.getByRole("button", { name: /^Download/ }).all()) await button.click();
    await expect(page.getByLabel("Plan")).toContainText("to run", PATIENCE);
    await editor.button("Seed: fixed").click();
    await editor.choose("One more for each run");
    for (let made = 0; made < PICTURES; made++) {
      await editor.input("positive", "text").fill(PROMPTS[made % PROMPTS.length] ?? "");
      await editor.submit();
      await expect(editor.gallery).toHaveCount(made + 1, PATIENCE);
    }
    await editor.press("Control+s");
    await editor.answer("Text to image");
    await editor.button("Dismiss").click();
    await page.mouse.click(600, 730);
    await expect(editor.state("sampler")).toHaveText("will run");
    await page.screenshot({ path: join(ROOT, "docs/editor.png") });
  } finally {
    await server.remove();
  }
});
