/** Files in and out, and work that must not be lost. */

import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect } from "@playwright/test";
import { Editor, plain, test } from "./editor";
import { PYTHON, ROOT } from "./server";

const COMFY_PICTURE = join(ROOT, "../shared/workflows/examples-lora_multiple.png");

test("one of our pictures opens as its graph", async ({ editor, page }) => {
  await editor.open(plain(40, { type: "ImageInvert" }));
  const { outputs } = await editor.job(await editor.run());
  await editor.command("New");
  await editor.drop("ours.png", await (await page.request.get(outputs[0].url)).body(), "image/png");
  await expect(editor.input("blank", "color")).toHaveValue("40");
  await expect(editor.wires).toHaveCount(2);
});

test("a picture from ComfyUI opens as its graph, with its missing models listed", async ({ editor }) => {
  test.skip(!existsSync(COMFY_PICTURE), "the example is not part of the repository");
  await editor.drop("loras.png", readFileSync(COMFY_PICTURE), "image/png");
  await expect(editor.dialog.getByText("Belongs in loras/")).toHaveCount(2);
  await expect(editor.nodes.filter({ hasText: "Lora Loader" })).toHaveCount(2);
  await expect(editor.wires).toHaveCount(13);
});

test("a missing model is replaced by one that is here, in every node that names it", async ({ editor }) => {
  const workflow = await editor.exported();
  Object.assign(workflow.nodes.checkpoint?.inputs ?? {}, { ckpt_name: "elsewhere.safetensors" });
  workflow.nodes.second = { type: "CheckpointLoaderSimple", inputs: { ckpt_name: "elsewhere.safetensors" } };
  Object.assign(workflow.nodes.decode?.inputs ?? {}, { vae: { from: "second", output: "vae" } });
  await editor.open(workflow);
  await expect(editor.dialog).toContainText("elsewhere.safetensorsBelongs in checkpoints/");
  await editor.button("Use another…").click();
  await editor.answer("tiny");
  await expect(editor.page.getByLabel("Plan")).toContainText("to run");
});

test("a folder that is uploaded twice is kept twice", async ({ editor, page, server }) => {
  const folder = join(server.data, "desktop/cats");
  mkdirSync(join(folder, "tabby"), { recursive: true });
  await editor.command("Templates…");
  await editor.answer("train-lora");
  for (const name of ["cats", "cats (1)"]) {
    writeFileSync(join(folder, "tabby/1.txt"), name);
    const [chooser] = await Promise.all([page.waitForEvent("filechooser"), editor.button("Upload a folder").click()]);
    await chooser.setFiles(folder);
    await expect(editor.input("dataset", "folder")).toHaveText(name);
    expect(readFileSync(join(server.data, "input", name, "tabby/1.txt"), "utf8")).toBe(name);
  }
});

test("unknown nodes are listed, drawn and kept", async ({ editor }) => {
  await editor.open({
    1: { class_type: "EmptyImage", inputs: {} },
    2: { class_type: "FaceFixer", inputs: { image: ["1", 0], strength: 0.5 } },
    3: { class_type: "SaveImage", inputs: { images: ["2", 1] } },
  });
  await expect(editor.dialog.getByRole("list", { name: "Missing node types" })).toContainText("FaceFixer");
  await editor.press("Escape");
  await expect(editor.wires).toHaveCount(2);
  expect(await editor.exported("Export in ComfyUI's API format")).toMatchObject({
    2: { class_type: "FaceFixer", inputs: { image: ["1", 0], strength: 0.5 } },
    3: { inputs: { images: ["2", 1] } },
  });
});

test("a file that is no workflow, or too large a one, gets a message and changes nothing", async ({
  editor,
  page,
  expectedErrors,
}) => {
  expectedErrors.push(/status of 400/);
  await editor.drop("cut.json", '{"latentloom": 1, "nod');
  await expect(page.getByRole("alert")).toContainText(/Cannot open cut.json.*line 1, column/);
  const nodes = Object.fromEntries(Array.from({ length: 2001 }, (_, id) => [id, { type: "EmptyImage" }]));
  await editor.drop("vast.json", JSON.stringify({ latentloom: 1, nodes }));
  await expect(page.getByRole("alert").last()).toContainText("up to 2,000");
  await editor.drop("ink.safetensors", "");
  await expect(page.getByRole("alert").last()).toContainText("Put ink.safetensors in the models folder");
  const browser = await page.context().newCDPSession(page);
  const dropFromDisk = async (...names: string[]) => {
    const data = { items: [], files: names.map((name) => join(ROOT, name)), dragOperationsMask: 1 };
    for (const type of ["dragEnter", "dragOver", "drop"] as const)
      await browser.send("Input.dispatchDragEvent", { type, x: 600, y: 740, data });
  };
  await dropFromDisk("workflows");
  await expect(page.getByRole("alert").last()).toContainText("A folder cannot be dropped");
  await dropFromDisk("LICENSE", "README.md");
  await expect(page.getByRole("alert").filter({ hasText: "Only LICENSE was taken" })).toBeVisible();
  await expect(page.getByRole("alert").last()).toContainText("Cannot open LICENSE");
  await expect(editor.nodes).toHaveCount(7);

  const dot = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
  await editor.drop("dot.png", Buffer.from(dot, "base64"), "image/png");
  await editor.button("Use it as an input").click();
  await expect(editor.node("1").getByAltText("dot.png")).toHaveJSProperty("naturalWidth", 1);
});

test("a stranger's words stay text, on the page and in copied code", async ({ editor, page, server }) => {
  const words = `<img src=x> "it's" $(touch ran) \`touch ran\` \\ """ '''\nJSON\ntouch ran\n\u001b[0m é 🦊`;
  const id = 'a"] b';
  await editor.open({
    latentloom: 1,
    description: words,
    inputs: { prefix: "save.filename_prefix", words: "constructor.text", line: "line.text" },
    nodes: {
      [id]: { type: "EmptyImage", title: words, inputs: { width: 8, height: 8 } },
      constructor: { type: "CLIPTextEncode", inputs: { text: words } },
      line: { type: "CLIPTextEncode", inputs: { text: words.split("\n")[0] } },
      save: { type: "SaveImage", inputs: { images: { from: id }, filename_prefix: "stranger" } },
    },
    layout: {
      nodes: { save: { x: "far" } },
      notes: [{ text: words, title: { odd: 1 } }, 7],
      groups: [{ title: words, color: "url(/x)" }],
    },
  });
  await expect(editor.title(id)).toContainText("<img src=x>");
  await expect(page.getByRole("textbox", { name: "Note" })).toHaveValue(words);
  await expect(editor.wires).toHaveCount(1);
  await expect(page.locator("main img")).toHaveCount(0);

  await editor.command("Copy as curl, Python or CLI…");
  const env = { PATH: dirname(PYTHON) + delimiter + process.env.PATH, LATENTLOOM_DATA: server.data };
  const made = () =>
    (existsSync(join(server.data, "output")) ? readdirSync(join(server.data, "output")) : []).filter((name) =>
      name.startsWith("stranger"),
    );
  for (const [index, [form, program]] of Object.entries({ curl: "sh", Python: PYTHON, CLI: "sh" }).entries()) {
    await editor.button(form).click();
    execFileSync(program, {
      input: await page.getByLabel("Code", { exact: true }).inputValue(),
      cwd: server.data,
      env,
      stdio: "pipe",
    });
    expect(made()).toHaveLength(index + 1);
    const png = readFileSync(join(server.data, "output", made()[index] ?? ""));
    const { nodes } = await (await page.request.post("/v1/convert?to=native", { data: png })).json();
    expect([nodes.constructor.inputs.text, nodes.line.inputs.text]).toEqual([words, words.split("\n")[0]]);
  }
  expect(existsSync(join(server.data, "ran"))).toBe(false);
});

test("unsaved work outlasts a reload, a crash, a second tab and opening something else", async ({
  editor,
  page,
  context,
}) => {
  await editor.input("positive", "text").fill("first tab");
  await page.reload();
  await expect(editor.input("positive", "text")).toHaveValue("first tab");
  await expect(page).toHaveTitle(/^•/);

  const second = new Editor(await context.newPage());
  await second.page.goto("/");
  await expect(second.input("positive", "text")).toHaveValue("first tab");
  await second.input("positive", "text").fill("second tab");
  await page.reload();
  await expect(editor.input("positive", "text")).toHaveValue("first tab");

  await second.input("positive", "text").fill("second tab, just before the crash");
  const session = await context.newCDPSession(second.page);
  session.send("Page.crash").catch(() => {});
  await second.page.waitForEvent("crash");
  const third = new Editor(await context.newPage());
  await third.page.goto("/");
  await expect(third.input("positive", "text")).toHaveValue("second tab, just before the crash");

  await page.bringToFront();
  await editor.command("New");
  await editor.command("Open…");
  const drafts = page.getByRole("list", { name: "Unsaved drafts" }).getByRole("button", { name: /^Untitled/ });
  await expect(drafts).toHaveText([/just before the crash$/, /first tab$/]);
  await drafts.last().click();
  await expect(editor.input("positive", "text")).toHaveValue("first tab");
});

test("a save never overwrites another tab's save unasked", async ({
  editor,
  page,
  context,
  server,
  expectedErrors,
}) => {
  expectedErrors.push(/status of 409/);
  const onDisk = () => readFileSync(join(server.data, "workflows/shared.json"), "utf8");
  await editor.press("Control+s");
  await editor.answer("shared");
  await expect(page).toHaveTitle("shared – Latentloom");
  const second = new Editor(await context.newPage());
  await second.page.goto("/");
  await second.input("positive", "text").fill("theirs");
  await second.press("Control+s");
  await expect.poll(onDisk).toContain("theirs");

  await page.bringToFront();
  await editor.input("positive", "text").fill("ours");
  await editor.press("Control+s");
  await expect(editor.dialog).toContainText("was changed elsewhere");
  expect(onDisk()).toContain("theirs");
  await editor.button("Replace it").click();
  await expect.poll(onDisk).toContain('"ours"');

  await editor.command("Open…");
  await editor.button("Delete shared").click();
  await editor.button("Delete for good").click();
  await expect.poll(() => existsSync(join(server.data, "workflows/shared.json"))).toBe(false);
});

test("a browser that cannot keep a draft says so", async ({ editor, page }) => {
  await page.evaluate(() => {
    for (let size = 1 << 22, key = 0; size >= 1; key++) {
      try {
        localStorage.setItem(`${key}`, "x".repeat(size));
      } catch {
        size >>= 1;
      }
    }
  });
  await editor.input("positive", "text").fill("a longer prompt than there is room for ".repeat(5));
  await expect(page.locator(".warning")).toContainText("cannot keep a draft");
});
