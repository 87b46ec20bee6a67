/** Servers that differ: one with a token and no models, one that goes away, and one with two workers. */

import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { Editor, LOST_SERVER, plain, test } from "./editor";

test("the page reconnects after a restart, and catches up", async ({ page, ownServer, expectedErrors }) => {
  expectedErrors.push(LOST_SERVER);
  const [server, editor] = [await ownServer(), new Editor(page)];
  await page.goto(server.url);
  await expect(editor.node("sampler")).toBeVisible();
  await editor.open(plain(50));
  await page.route("**/studio/thumbnail?*", (route) => route.abort("connectionrefused"));
  await editor.submit();
  await expect(editor.gallery.getByRole("img")).toHaveAccessibleName(/is missing/);
  await editor.open(plain(51, { type: "Practice", inputs: { steps: 30 } }), "interrupted");
  await editor.submit();
  await expect(editor.state("middle")).toHaveText("running");
  await server.stop();
  await expect(page.locator(".warning")).toContainText("Reconnecting");
  await page.unrouteAll();
  await server.start();
  await expect(editor.node("save").locator("img")).toBeVisible();
  await expect(page.locator(".warning")).toBeHidden();
  await expect(editor.gallery.nth(1).getByRole("img")).toHaveJSProperty("naturalWidth", 32);
  await page.reload();
  await expect(editor.gallery).toHaveCount(2);
});

test("behind a token and without models, it offers the demo and downloads with progress", async ({
  page,
  ownServer,
  expectedErrors,
}) => {
  expectedErrors.push(/status of 401/);
  const { hub, finish } = await slowHub(24e6);
  const variables = { HF_ENDPOINT: `http://127.0.0.1:${(hub.address() as AddressInfo).port}`, HF_HUB_OFFLINE: "0" };
  const [server, editor] = [await ownServer(["--token", "sesame"], variables), new Editor(page)];
  await page.goto(server.url);
  await page.getByLabel("Enter the server's token").fill("sesame");
  await editor.press("Enter");
  await expect(editor.input("checkpoint", "ckpt name")).toHaveText("latentloom-demo");
  await page.evaluate(() => localStorage.clear());
  await page.goto(`${server.url}/?token=sesame`);
  await expect(page).toHaveURL(`${server.url}/`);

  await page.getByRole("button", { name: /^Stable Diffusion 1.5/ }).click();
  await editor.dialog.getByRole("button", { name: "Download 2.1 GB" }).click();
  await expect(editor.dialog).toContainText(/[12]\d MB of 2.1 GB/);
  finish();
  await expect(editor.node("checkpoint")).not.toContainText("2.1 GB");
  expect(existsSync(join(server.data, "models/checkpoints/v1-5-pruned-emaonly-fp16.safetensors"))).toBe(true);

  await editor.open(plain(52));
  await editor.submit();
  await expect(editor.gallery.getByRole("img")).toHaveJSProperty("naturalWidth", 32);
});

/** Stands in for the Hub. It holds back the last byte of any file until `finish` is called. */
async function slowHub(size: number) {
  let finish = () => {};
  const hub = createServer((request, response) => {
    response.writeHead(200, { "Content-Length": size, ETag: '"file"', "X-Repo-Commit": "0".repeat(40) });
    if (request.method === "HEAD") return response.end();
    response.write(Buffer.alloc(size - 1));
    finish = () => void response.end("\0");
  });
  await once(hub.listen(0, "127.0.0.1").unref(), "listening");
  return { hub, finish: () => finish() };
}

test("each of several running jobs is shown, and Cancel stops the open workflow's", async ({ page, ownServer }) => {
  const [server, editor] = [await ownServer(["--workers", "2"]), new Editor(page)];
  await page.goto(server.url);
  await expect(editor.node("sampler")).toBeVisible();
  await editor.open(plain(60, { type: "Practice" }));
  await editor.submit();
  const data = { workflow: plain(61, { type: "Practice" }) };
  const { id: theirs } = await (await page.request.post(`${server.url}/v1/jobs`, { data })).json();
  const running = page.getByRole("region", { name: "Running" });
  await expect(running).toHaveCount(2);
  await expect(running.getByAltText("Preview")).toHaveCount(1);
  await editor.button("Cancel").click();
  await expect(running).toHaveCount(1);
  const queue = await (await page.request.get(`${server.url}/v1/queue`)).json();
  expect(queue.running).toEqual([theirs]);
});
