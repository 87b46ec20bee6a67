/** An artist's hour, from a stranger's picture to a server that is killed. Each step begins where the last ended. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { centreOf, type Editor, LOST_SERVER, test } from "./editor";
import { python, type Server } from "./server";

const SAMPLING = { seed: 5, steps: 1, cfg: 4, sampler_name: "euler", scheduler: "normal", denoise: 1 };
const STRANGERS_GRAPH = {
  1: { class_type: "CheckpointLoaderSimple", inputs: { ckpt_name: "SD1.5\\theirs.safetensors" } },
  2: {
    class_type: "LoraLoader",
    inputs: { model: ["1", 0], clip: ["1", 1], lora_name: "style.safetensors", strength_model: 1, strength_clip: 1 },
  },
  3: { class_type: "CLIPTextEncode", inputs: { clip: ["2", 1], text: "a castle" } },
  4: { class_type: "CLIPTextEncode", inputs: { clip: ["2", 1], text: "blurry" } },
  5: { class_type: "EmptyLatentImage", inputs: { width: 32, height: 32, batch_size: 1 } },
  6: {
    class_type: "KSampler",
    inputs: { model: ["2", 0], positive: ["3", 0], negative: ["4", 0], latent_image: ["5", 0], ...SAMPLING },
  },
  7: { class_type: "VAEDecode", inputs: { samples: ["6", 0], vae: ["1", 2] } },
  8: { class_type: "SaveImage", inputs: { images: ["7", 0], filename_prefix: "walk" } },
};
const [CHECKPOINT, THEIR_LORA, PROMPT, CANVAS, SAMPLER] = ["1", "2", "3", "5", "6"];
const [LORA, CONTROL, HINT] = ["9", "10", "12"];

/** The photo is 75 × 53 as it is seen, and stored on its side. */
const MAKE_FILES = `import sys, PIL.Image, PIL.PngImagePlugin
folder, prompt, workflow = sys.argv[1:]
text = PIL.PngImagePlugin.PngInfo()
text.add_text("prompt", prompt)
text.add_text("workflow", workflow)
PIL.Image.new("RGB", (8, 8)).save(f"{folder}/stranger.png", pnginfo=text)
exif = PIL.Image.Exif()
exif[0x0112] = 6
PIL.Image.linear_gradient("L").convert("RGB").resize((53, 75)).save(f"{folder}/photo.jpg", exif=exif)`;

const COMPARE = `import json, sys, PIL.Image, PIL.ImageChops, PIL.ImageOps
a, b = (PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB") for path in sys.argv[1:])
assert a.size == b.size, (a.size, b.size)
difference = PIL.ImageChops.difference(a, b)
print(json.dumps({"most": max(high for _, high in difference.getextrema()), "box": difference.getbbox()}))`;

const difference = (a: string, b: string): { most: number; box: number[] } => JSON.parse(python(COMPARE, a, b));

async function picturesOf(editor: Editor, server: Server, job: string): Promise<string[]> {
  const { outputs } = await editor.job(job);
  return outputs.map(({ name }: { name: string }) => join(server.data, "output", name));
}

test("an artist's hour", { tag: "@lengthy" }, async ({ editor, page, server, expectedErrors }) => {
  test.slow();
  const paint = async () => (await picturesOf(editor, server, await editor.run()))[0] ?? "";
  const submitted: Promise<string>[] = [];
  page.on("response", (it) => it.url().endsWith("/v1/jobs") && submitted.push(it.json().then(({ id }) => id)));
  /** The ids of the jobs that `work` asks for, without its having to wait for each. */
  const jobsOf = async (count: number, work: (index: number) => Promise<void>) => {
    const before = submitted.length;
    for (let index = 0; index < count; index++) await work(index);
    await expect.poll(() => submitted.length).toBe(before + count);
    return Promise.all(submitted.slice(before));
  };
  const drawn = await (await page.request.post("/v1/convert?to=comfy", { data: STRANGERS_GRAPH })).text();
  python(MAKE_FILES, server.data, JSON.stringify(STRANGERS_GRAPH), drawn);
  const photo = join(server.data, "photo.jpg");

  const plain = await test.step("open a stranger's picture, whose models are not here", async () => {
    await editor.drop("stranger.png", readFileSync(join(server.data, "stranger.png")), "image/png");
    await editor.dialog.getByRole("listitem").filter({ hasText: "theirs" }).getByText("Use another…").click();
    await editor.answer("tiny");
    await editor.button("Bypass").click();
    await expect(editor.dialog).toBeHidden();
    await expect(editor.nodes.getByRole("heading", { name: /prompt/ })).toHaveText([
      "Positive prompt",
      "Negative prompt",
    ]);
    await editor.title(THEIR_LORA).click();
    await editor.press("Delete");
    await expect(editor.wires).toHaveCount(9);
    return paint();
  });

  await test.step("add a LoRA and a ControlNet", async () => {
    await editor.title(CHECKPOINT).click();
    await editor.press("i");
    await editor.answer("lora");
    await expect(editor.input(LORA, "lora name")).toHaveText("tiny");
    const styled = await paint();
    expect(difference(plain, styled).most).toBeGreaterThan(8);

    await editor.title(SAMPLER).click({ button: "right" });
    await editor.choose("Insert a node before…");
    await editor.answer("controlnet");
    for (const [input, search] of [
      ["control net", "loader"],
      ["image", "load image"],
    ] as const) {
      await editor.inputCommand(CONTROL, input, "Connect…");
      await editor.answer(search);
      await editor.settle();
    }
    await editor.drop("IMG 0042 é#1.JPG", readFileSync(photo), "image/jpeg", editor.title(HINT));
    await expect(editor.node(HINT).locator("img")).toHaveJSProperty("naturalWidth", 75);
    expect(difference(styled, await paint()).most).toBeGreaterThan(8);
    await editor.title(CONTROL).click();
    await editor.press("Delete");
    await editor.press(".");
    await editor.settle();
  });

  await test.step("rework the prompt ten times, without waiting", async () => {
    const prompts = Array.from({ length: 10 }, (_, index) => `a castle${"s".repeat(index + 1)}`);
    await editor.input(PROMPT, "text").click();
    await editor.press("Control+End");
    const jobs = await jobsOf(10, async () => {
      await editor.press("s");
      await editor.press("Control+Enter");
    });
    const workflows = await Promise.all(jobs.map((job) => editor.workflowOf(job)));
    expect(workflows.map(({ nodes }) => nodes[PROMPT]?.inputs?.text)).toEqual(prompts);
    expect(workflows[0]?.nodes[PROMPT]?.inputs?.clip).toEqual({ from: LORA, output: "clip" });
  });

  await test.step("make eight, and the sixth again alone", async () => {
    await editor.input(CANVAS, "batch size").fill("8");
    const [fifth = "", sixth = ""] = (await picturesOf(editor, server, await editor.run())).slice(4);
    await editor.gallery.nth(5).click();
    await expect(editor.dialog).toContainText("picture 6 of 8");
    await editor.button("Restore its workflow").click();
    await expect(editor.input(CANVAS, "only")).toHaveValue("5");
    const [again = "", ...others] = await picturesOf(editor, server, await editor.run());
    expect(others).toEqual([]);
    expect(difference(sixth, again).most).toBeLessThanOrEqual(1); // a batch rounds differently
    expect(difference(fifth, again).most).toBeGreaterThan(8);
  });

  await test.step("sweep, and carry on from a cell", async () => {
    await editor.input(PROMPT, "text").fill("a castle,// or a fort\nat dusk");
    await editor.inputCommand(PROMPT, "text", "Read {a|b} and // comments");
    await editor.inputCommand(SAMPLER, "cfg", "Sweep…");
    await page.getByLabel("Values of cfg").fill("2, 6");
    await page.getByLabel("Sweep another input").selectOption({ label: "Positive prompt #3 › text" });
    await expect(page.getByLabel("Values of text")).toHaveValue("a castle, at dusk");
    await page.getByLabel("Values of text").fill("a fox\na hare");
    await editor.button("Run the sweep").click();
    await expect(editor.dialog.getByRole("link", { name: "Download the grid" })).toBeVisible();
    await editor.dialog.getByRole("button", { name: "6, a hare" }).click();
    await expect(editor.input(PROMPT, "text")).toHaveValue("a hare");
    await editor.press("Control+s");
    await editor.answer("hare");
    await expect(page).toHaveTitle("hare – Latentloom");
  });

  await test.step("inpaint the top left of a photo that is stored on its side", async () => {
    expectedErrors.push(/status of 400/);
    await editor.command("Templates…");
    await editor.answer("inpaint");
    await editor.input("picture", "image").waitFor();
    await editor.input("sampler", "steps").fill("1");
    await editor.drop("photo.jpg", readFileSync(photo), "image/jpeg");
    await editor.button("Use it as an input").click();
    await editor.button("Paint mask").click();
    await expect(editor.dialog).toContainText("75 × 53");
    const { x, y } = await centreOf(page.getByLabel("Mask", { exact: true }));
    await editor.drag({ x: x - 300, y: y - 180 }, { x: x - 150, y: y - 180 });
    await editor.drop("stranger.png", readFileSync(join(server.data, "stranger.png")), "image/png", editor.dialog);
    await editor.button("Use this mask").click();
    await expect(editor.input("picture", "image")).toHaveText("photo-masked.png");
    const [, , right, bottom] = difference(photo, await paint()).box;
    expect(right).toBeLessThan(75 / 2);
    expect(bottom).toBeLessThan(53 / 2);
  });

  const order = await test.step("queue thirty jobs, and reorder them", async () => {
    await editor.command("Open…");
    await page.getByRole("list", { name: "On the server" }).getByRole("button", { name: /^hare/ }).click();
    await expect(page).toHaveTitle("hare – Latentloom");
    await editor.button("Pause the queue").click();
    await editor.input(SAMPLER, "seed").fill("100");
    await editor.button("Seed: fixed").click();
    await editor.choose("One more for each run");
    const jobs = await jobsOf(30, () => editor.press("Control+Enter"));
    const rows = editor.queue.getByRole("listitem");
    const shows = (places: number[]) =>
      expect(rows.locator("small")).toHaveText(places.map((it) => `seed ${100 + it}`));
    const places = [...jobs.keys()];
    await shows(places);
    await editor.drag(rows.nth(0).locator("p"), rows.nth(2).locator("p"));
    await shows([1, 2, 0, ...places.slice(3)]);
    await rows.last().getByRole("button", { name: "Run next" }).click();
    const reordered = [29, 1, 2, 0, ...places.slice(3, -1)];
    await shows(reordered);
    return reordered.map((place) => jobs[place] ?? "");
  });

  await test.step("kill the server, and carry on", async () => {
    expectedErrors.push(LOST_SERVER);
    const before = await editor.gallery.count();
    await editor.button("Resume the queue").click();
    await expect(editor.gallery.nth(before)).toBeAttached();
    await server.stop();
    await expect(page.locator(".warning")).toContainText("Reconnecting");
    await editor.input(PROMPT, "text").fill("a hare at dusk");
    await expect(editor.state(PROMPT)).toBeHidden(); // rather than still "cached"
    await server.start();
    await expect(page.locator(".warning")).toBeHidden();
    const last = await editor.run();
    expect((await editor.workflowOf(last)).nodes[PROMPT]?.inputs?.text).toBe("a hare at dusk");
    const jobs = await Promise.all(order.map((id) => editor.job(id)));
    expect(jobs.map(({ status, outputs }) => [status, outputs.length])).toEqual(order.map(() => ["done", 1]));
    const endings = jobs.map(({ completed_at }) => Date.parse(completed_at));
    expect(endings).toEqual(endings.toSorted((a, b) => a - b));
    await expect(editor.gallery).toHaveCount(before + 31);
  });
});
