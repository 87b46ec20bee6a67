/** Making pictures, from the empty canvas to the gallery. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { centreOf, plain, test } from "./editor";
import { python } from "./server";

test("text to image is built from an empty canvas with mouse and keyboard", async ({ editor, page }) => {
  await editor.command("New");
  await expect(editor.nodes).toHaveCount(0);
  await page.mouse.dblclick(30, 330);
  await editor.answer("checkpoint simple");
  await expect(editor.input("1", "ckpt name")).toHaveText("tiny");

  await editor.drag(editor.outlet("1", 1), { x: 310, y: 120 });
  await expect(editor.dialog.getByRole("option").first()).toBeVisible();
  await expect(editor.dialog.getByRole("option", { name: /^VAE Decode/ })).toHaveCount(0);
  await editor.answer("clip text encode");
  await editor.input("2", "text").fill("a red fox");
  await expect(editor.node("2")).toContainText("3 tokens");
  await editor.drag(editor.outlet("1", 1), { x: 310, y: 450 });
  await editor.answer("clip text encode");

  await editor.drag(editor.outlet("2"), { x: 620, y: 150 });
  await editor.answer("ksampler");
  await editor.drag(editor.outlet("1", 2), editor.inlet("4", "model"));
  await expect(editor.wires).toHaveCount(3); // a VAE is not a model
  await editor.drag(editor.outlet("1", 0), editor.inlet("4", "model"));
  await editor.drag(editor.outlet("3"), editor.title("4"));
  await editor.drag(editor.inlet("4", "latent_image"), { x: 560, y: 670 });
  await editor.answer("empty latent");
  await editor.input("5", "width").fill("64");
  await editor.input("5", "height").fill("64");
  await editor.input("4", "steps").fill("3");
  await editor.press("ArrowDown");
  await expect(editor.input("4", "steps")).toHaveValue("2");

  await editor.drag(editor.outlet("4"), { x: 930, y: 150 });
  await editor.answer("vae decode");
  await editor.drag(editor.outlet("6"), { x: 900, y: 470 });
  await editor.answer("save image");
  await expect(editor.node("6")).toContainText("vae is missing");
  await editor.input("6", "Options for vae").press("Enter");
  await page.getByRole("menuitem", { name: "Connect…" }).press("Enter");
  await editor.answer("checkpoint vae");
  await expect(editor.wires).toHaveCount(9);

  await expect(page.getByLabel("Plan")).toContainText("to run");
  await editor.run();
  await expect(editor.node("7").locator("img")).toHaveJSProperty("naturalWidth", 64);
});

test("a new seed reruns only the sampler and what follows, as the nodes foretold", async ({ editor }) => {
  await editor.shrink();
  await editor.input("sampler", "seed").fill("101");
  await editor.run();
  await expect(editor.state("sampler")).toHaveText("cached");

  await editor.input("sampler", "seed").fill("102");
  await expect(editor.state("sampler")).toHaveAttribute("title", "It will run: seed changed");
  const idsOf = (nodes: Element[]) => nodes.map((node) => node.getAttribute("data-id")).sort();
  const rerun = ["node:decode", "node:sampler", "node:save"];
  expect(await editor.nodes.filter({ hasText: "will run" }).evaluateAll(idsOf)).toEqual(rerun);
  await expect(editor.nodes.filter({ hasText: "cached" })).toHaveCount(4);
  await editor.run();
  expect(await editor.nodes.filter({ has: editor.page.locator("time") }).evaluateAll(idsOf)).toEqual(rerun);
});

test("the largest seed stays exact through save, open, run and restore", async ({ editor, page, server }) => {
  const seed = "18446744073709551615";
  await editor.shrink();
  await editor.input("sampler", "seed").fill(seed);
  await editor.press("Control+s");
  await editor.answer("largest seed");
  await expect(page).toHaveTitle("largest seed – Latentloom");
  expect(readFileSync(join(server.data, "workflows/largest seed.json"), "utf8")).toContain(`"seed": ${seed}`);

  await editor.command("New");
  await editor.command("Open…");
  await page.getByRole("button", { name: /^largest seed/ }).click();
  await expect(editor.input("sampler", "seed")).toHaveValue(seed);
  const { outputs } = await editor.job(await editor.run());
  expect(await (await page.request.get(outputs[0].url)).text()).toContain(`"seed": ${seed}`);

  await editor.command("New");
  await editor.button("Restore its workflow and seed").first().click();
  await expect(editor.input("sampler", "seed")).toHaveValue(seed);
  await expect(editor.state("sampler")).toHaveText("cached");
});

test("a seed that moves on shows the one just used", async ({ editor, page }) => {
  await editor.shrink();
  const seed = editor.input("sampler", "seed");
  const runSeed = async () =>
    (await (await page.request.get(`/v1/jobs/${await editor.run()}/workflow`)).text()).match(/"seed": (\d+)/)?.[1];
  await seed.fill("9007199254740992");
  await editor.button("Seed: fixed").click();
  await editor.choose("One more for each run");
  expect(await runSeed()).toBe("9007199254740992");
  await expect(seed).toHaveValue("9007199254740992");
  await expect(editor.state("sampler")).toHaveAttribute("title", "It will run: seed changed");
  expect(await runSeed()).toBe("9007199254740993");
  await expect(seed).toHaveValue("9007199254740993");

  await editor.button("Seed: one more for each run").click();
  await editor.choose("Random for each run");
  const random = await runSeed();
  expect(random).not.toMatch(/^900719925474099/);
  await expect(seed).toHaveValue(random ?? "");
});

test("a painted mask is inpainted, and nothing else changes", async ({ editor, page, server }) => {
  const original = join(server.data, "teal.png");
  python("import sys, PIL.Image; PIL.Image.new('RGB', (96, 64), 'teal').save(sys.argv[1])", original);
  await editor.command("Templates…");
  await editor.answer("inpaint");
  await expect(editor.node("picture")).toContainText("is missing");
  await editor.input("sampler", "steps").fill("2");
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), editor.button("Upload").click()]);
  await chooser.setFiles(original);

  await editor.button("Paint mask").click();
  const middle = await centreOf(page.getByLabel("Mask", { exact: true }));
  await page.mouse.click(middle.x - 380, middle.y - 250);
  await editor.dialog.getByRole("button", { name: "Undo" }).click();
  await editor.drag({ ...middle, x: middle.x - 100 }, { ...middle, x: middle.x + 100 });
  await editor.press("Escape");
  await editor.button("Use this mask").click();
  await expect(editor.input("picture", "image")).toHaveText("teal-masked.png");
  const opacityInTheMiddle = async (image: HTMLImageElement) => {
    await image.decode();
    const pen = new OffscreenCanvas(96, 64).getContext("2d");
    pen?.drawImage(image, 0, 0);
    return pen?.getImageData(48, 32, 1, 1).data[3];
  };
  expect(await page.getByAltText("teal-masked.png").evaluate(opacityInTheMiddle)).toBe(0);

  const { outputs } = await editor.job(await editor.run());
  const changed = `import sys, PIL.Image, PIL.ImageChops
print(list(PIL.ImageChops.difference(*(PIL.Image.open(path).convert("RGB") for path in sys.argv[1:])).getbbox()))`;
  const [left, top, right, bottom] = JSON.parse(
    python(changed, original, join(server.data, "output", outputs[0].name)),
  );
  expect(Math.abs(left + right - 96) + Math.abs(top + bottom - 64)).toBeLessThan(4); // around the middle
  expect([right - left > 24, bottom - top < 14]).toEqual([true, true]); // and in the shape of the stroke
});

test("a job shows its progress, preview and loss, and can be cancelled", async ({ editor, page }) => {
  await editor.open(plain(1, { type: "Practice" }));
  const id = await editor.submit();
  const running = page.getByRole("region", { name: "Running" });
  await expect(running).toContainText(/Practice · \d+ of 400\d+ s left/);
  await expect(running.getByAltText("Preview")).toHaveJSProperty("naturalWidth", 8);
  await expect(editor.node("middle").getByRole("img", { name: "Loss curve" })).toBeVisible();
  await expect(editor.state("middle")).toHaveText("running");
  await expect(editor.state("blank")).toHaveText("cached");
  await editor.input("blank", "color").fill("2");
  await expect(editor.state("blank")).toHaveText("will run");

  await page.reload();
  await expect(editor.state("middle")).toHaveText("running");
  await editor.button("Cancel").click();
  await expect(running).toBeHidden();
  expect((await editor.job(id)).status).toBe("cancelled");
});

test("a paused queue is reordered, and two of its pictures are compared", async ({ editor, page }) => {
  await editor.open(plain(10));
  await editor.button("Pause the queue").click();
  await expect(editor.button("Resume the queue")).toBeVisible();
  const ids: string[] = [];
  for (const color of ["11", "12", "13"]) {
    await editor.input("blank", "color").fill(color);
    ids.push(await editor.submit());
  }
  await editor.button("Run next").click();
  await expect
    .poll(async () => (await (await page.request.get("/v1/queue")).json()).queued)
    .toEqual([ids[2], ids[0], ids[1]]);
  await expect(editor.button("Run next")).toHaveCount(1);
  await editor.button("Remove from the queue").last().click();
  await expect(editor.queue).toContainText("paused · 2 waiting");
  const before = await editor.gallery.count();
  await editor.button("Resume the queue").click();
  await expect(editor.gallery).toHaveCount(before + 2);

  await editor.button("Compare two pictures").click();
  await editor.gallery.nth(0).click();
  await editor.gallery.nth(1).click();
  await expect(editor.dialog.locator("dl")).toHaveText(["Blank › color11", "Blank › color13"]);
  await editor.press("Escape");
  await editor.gallery.first().click();
  await expect(editor.dialog).toContainText("32 × 32");
  await editor.press("ArrowRight");
  await editor.button("Restore its workflow").click();
  await expect(editor.dialog).toBeHidden();
  await editor.input("blank", "color").press("ArrowUp");
  await expect(editor.input("blank", "color")).toHaveValue("14");
});

test("a sweep gives a labelled grid whose cells reopen", async ({ editor, page }) => {
  await editor.open(plain(20));
  await editor.inputCommand("blank", "color", "Sweep…");
  await page.getByLabel("Values of color").fill("255, 65280");
  await page.getByLabel("Sweep another input").selectOption({ label: "Blank › width" });
  await page.getByLabel("Values of width").fill("8..10");
  await editor.button("Run the sweep").click();
  await expect(editor.dialog.getByRole("columnheader")).toHaveText(["width 8", "width 9", "width 10"]);
  await expect(editor.dialog.getByRole("rowheader")).toHaveText(["color 255", "color 65280"]);
  const grid = await editor.dialog.getByRole("link", { name: "Download the grid" }).getAttribute("href");
  expect((await page.request.get(grid ?? "")).headers()["content-type"]).toBe("image/png");
  await editor.dialog.getByRole("button", { name: "65280, 9" }).click();
  await expect(editor.input("blank", "width")).toHaveValue("9");
  await expect(editor.input("blank", "color")).toHaveValue("65280");
});

test("errors appear on the node and the input that cause them", async ({ editor }) => {
  await editor.input("sampler", "steps").fill("many");
  await expect(editor.node("sampler").locator(".field[data-faulty=true]")).toHaveText("steps");
  await expect(editor.node("sampler")).toContainText("'many' is not a whole number");
  await editor.press("Control+Enter");
  await expect(editor.dialog).toContainText("Sampler › steps");
  await editor.press("Escape");

  await editor.open(plain(3, { type: "Practice", inputs: { steps: -1 } }));
  await editor.submit();
  await expect(editor.node("middle")).toContainText(/Last run: .*cannot be negative/);
});

test("a run takes the workflow as it was when asked for, and held keys ask once", async ({ editor, page }) => {
  await editor.open(plain(70));
  await editor.button("Pause the queue").click();
  let answer = () => {};
  const held = new Promise<void>((resolve) => {
    answer = resolve;
  });
  await page.route("**/studio/check", (route) => held.then(() => route.continue()));
  await editor.input("blank", "color").focus();
  for (const key of ["Control", "Enter", "Enter", "Enter"]) await page.keyboard.down(key);
  for (const key of ["Enter", "Control"]) await page.keyboard.up(key);
  await editor.input("blank", "color").fill("71");
  await editor.press("Control+Shift+Enter");
  answer();
  const colours = async () => {
    const { queued } = await (await page.request.get("/v1/queue")).json();
    return Promise.all(queued.map(async (id: string) => (await editor.workflowOf(id)).nodes.blank?.inputs?.color));
  };
  await expect.poll(colours).toEqual([71, 70]);
  await editor.button("Clear the queue").click();
  await editor.choose("Cancel 2 waiting jobs");
  await expect.poll(colours).toEqual([]);
});

test("a job that fails says so, though another workflow is open by then", async ({ editor, page }) => {
  await editor.open(plain(72, { type: "Practice", inputs: { steps: -1 } }));
  await editor.button("Pause the queue").click();
  await editor.submit();
  await expect(editor.queue).toContainText("1 waiting");
  await editor.command("New");
  await editor.button("Resume the queue").click();
  await expect(page.getByRole("alert")).toContainText("cannot be negative");
});

test("a result or a pasted picture goes to a loader, and only savers of pictures have a frame", async ({ editor }) => {
  const { nodes } = plain(73);
  const words = { type: "SaveText", inputs: { text: "hello" } };
  await editor.open({ latentloom: 1, nodes: { ...nodes, words } });
  await editor.submit();
  await expect(editor.node("words").getByRole("link")).toHaveText(/\.txt$/);
  await expect(editor.node("words").locator(".pictures")).toHaveCount(0);
  const use = async () => {
    await editor.node("save").locator("img").click();
    await editor.button("Use as an input").click();
  };
  await use();
  await expect(editor.node("1").locator("img")).toHaveJSProperty("naturalWidth", 32);
  await use();
  await expect(editor.dialog.getByRole("option")).toHaveText([/^Load Image #1 › image/, "A new Load Image node"]);
  await editor.press("Escape");

  await editor.title("1").click();
  await editor.page.evaluate(async () => {
    const [canvas, clipboardData] = [new OffscreenCanvas(5, 5), new DataTransfer()];
    canvas.getContext("2d");
    clipboardData.items.add(new File([await canvas.convertToBlob()], "pasted.png", { type: "image/png" }));
    document.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
  });
  await expect(editor.input("1", "image")).toHaveText("pasted.png");
});
