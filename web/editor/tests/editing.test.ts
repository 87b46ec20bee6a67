/** Changing the graph. */

import { expect } from "@playwright/test";
import { centreOf, plain, test } from "./editor";

test("several nodes are selected, copied, duplicated and deleted, and it is all undone", async ({ editor, page }) => {
  const before = await editor.exported();
  await editor.title("sampler").click();
  await editor.title("decode").click({ modifiers: ["Shift"] });
  await editor.press("Control+c");
  await page.mouse.move(500, 620);
  await editor.press("Control+v");
  await expect(editor.nodes).toHaveCount(9);
  await expect(editor.wires).toHaveCount(10); // only the link between the two
  await editor.press("Control+Shift+v");
  await expect(editor.wires).toHaveCount(16);
  await editor.press("Control+d");
  await expect(editor.wires).toHaveCount(22);
  await editor.press("Control+a");
  await editor.press("Delete");
  await expect(editor.nodes).toHaveCount(0);
  expect((await editor.exported()).inputs).toEqual({});

  for (let step = 0; step < 4; step++) await editor.press("Control+z");
  expect(await editor.exported()).toEqual(before);
  await expect(page).not.toHaveTitle(/•/);
  await editor.press("Control+y");
  await expect(editor.nodes).toHaveCount(9);
});

test("a bypassed node is passed over, and a muted one is missed", async ({ editor }) => {
  await editor.open(plain(30, { type: "ImageInvert" }));
  await editor.title("middle").click({ button: "right" });
  await editor.choose("Bypass");
  await expect(editor.state("middle")).toHaveText("bypassed");
  expect(Object.keys((await editor.job(await editor.run())).nodes)).toEqual(["blank", "save"]);
  await editor.press("Control+m");
  await expect(editor.state("save")).toHaveText("problem");
  await editor.press("Control+m");
  await expect(editor.state("middle")).toHaveText("will run");
  await editor.press("Alt+c");
  await expect(editor.node("middle").getByRole("list")).toHaveCount(0);
  await expect(editor.wires).toHaveCount(2);
});

test("a group carries its nodes, and arranging keeps them in it", async ({ editor, page }) => {
  await editor.open(plain(31, { type: "ImageInvert" }));
  const [blank, middle] = [await centreOf(editor.node("blank")), await centreOf(editor.node("middle"))];
  await page.keyboard.down("Control");
  await editor.drag({ x: blank.x - 150, y: blank.y - 120 }, { x: middle.x + 110, y: middle.y + 120 });
  await page.keyboard.up("Control");
  await editor.press("Control+g");
  await page.getByRole("heading", { name: "Group" }).dblclick();
  await editor.answer("Source");
  const before = (await editor.exported()).layout;

  const title = await centreOf(page.getByRole("heading", { name: "Source" }));
  await editor.drag(title, { x: title.x, y: title.y + 250 });
  const after = (await editor.exported()).layout;
  const fall = (after.groups[0]?.y ?? 0) - (before.groups[0]?.y ?? 0);
  expect(fall).toBeGreaterThan(150);
  expect(["blank", "middle", "save"].map((id) => (after.nodes[id]?.y ?? 0) - (before.nodes[id]?.y ?? 0))).toEqual([
    fall,
    fall,
    0,
  ]);

  await editor.press("Escape");
  await editor.press("l");
  const { groups, nodes } = (await editor.exported()).layout;
  expect(groups[0]).toMatchObject({ title: "Source", x: (nodes.blank?.x ?? 0) - 20 });
  expect(Math.abs((nodes.blank?.y ?? 0) - (nodes.save?.y ?? 0))).toBeLessThan(120);
});

test("a node is moved by the keyboard and resized, a wire is pulled off, and a note is written", async ({
  editor,
  page,
}) => {
  await editor.open(plain(32));
  const { x } = (await editor.exported()).layout.nodes.blank ?? { x: NaN };
  await editor.node("blank").press("Enter");
  await editor.press("Shift+ArrowLeft");
  const corner = await centreOf(page.locator(".resizer"));
  await editor.drag(corner, { x: corner.x - 30, y: corner.y + 60 });
  await expect(editor.node("blank")).toHaveCSS("width", "202px");
  await editor.drag(page.locator(".react-flow__edgeupdater-target"), { x: 500, y: 700 });
  await expect(editor.wires).toHaveCount(0);
  await editor.press("Shift+N");
  await page.getByRole("textbox", { name: "Note" }).pressSequentially("let n wait");
  const { layout } = await editor.exported();
  expect(layout).toMatchObject({ nodes: { blank: { x: x - 20, width: 202 } }, notes: [{ text: "let n wait" }] });
});

test("a graph is built and run without a mouse", async ({ editor }) => {
  await editor.press("Control+a");
  await editor.press("Delete");
  await editor.press("n");
  await editor.answer("empty image");
  await expect(editor.node("1")).toBeFocused();
  await editor.press("Tab");
  await editor.press("Enter");
  await editor.answer("preview image");
  await expect(editor.wires).toHaveCount(1);
  await editor.run();
  await expect(editor.node("2").locator("img")).toBeVisible();
});

test("a large graph is drawn in part, and all of it can still be reached", async ({ editor }) => {
  const step = (index: number) => ({ type: "ImageInvert", inputs: { image: { from: `${index}` } } });
  const chain = Array.from({ length: 80 }, (_, index) => [index + 1, step(index)]);
  await editor.open({ latentloom: 1, nodes: { 0: { type: "EmptyImage" }, ...Object.fromEntries(chain) } });
  await editor.node("0").press("Enter");
  await editor.press(".");
  await editor.input("0", "width").fill("7");
  await expect(editor.node("80")).toHaveCount(0);
  await editor.press("Escape");
  await editor.press("Escape");
  await editor.press(".");
  await expect(editor.nodes).toHaveCount(81);
  await expect(editor.wires).toHaveCount(80);
});

test("a named input is set through the API by its name", async ({ editor, page }) => {
  await editor.open(plain(33));
  for (const side of ["width", "height"]) {
    await editor.inputCommand("blank", side, "Make it a named input…");
    await editor.answer("side");
  }
  const workflow = await editor.exported();
  expect(workflow.inputs).toEqual({ side: ["blank.width", "blank.height"] });
  const reply = await page.request.post("/v1/run", {
    data: { workflow, inputs: { side: 5 } },
    headers: { Accept: "image/png" },
  });
  const png = await reply.body();
  expect([png.readUInt32BE(16), png.readUInt32BE(20)]).toEqual([5, 5]);
});

test("Ctrl+Up weights a word, and the theme and the help are within reach", async ({ editor, page }) => {
  await editor.input("positive", "text").fill("a red fox");
  await editor.press("Control+ArrowUp");
  await editor.press("Control+ArrowUp");
  await expect(editor.input("positive", "text")).toHaveValue("a red (fox:1.1)");
  await editor.press("Escape");
  await editor.press("Shift+?");
  await expect(editor.dialog).toContainText("Ctrl+Enter");
  await editor.press("Escape");
  await editor.button("Preferences").click();
  await editor.choose("Dark");
  await page.reload();
  await expect(page.getByRole("banner")).toHaveCSS("background-color", "rgb(30, 31, 36)");
});

test("on a Mac the command key does the work, and scrolling pans until that is changed", async ({ editor, page }) => {
  await page.addInitScript(() => Object.defineProperty(navigator, "platform", { value: "MacIntel" }));
  await page.reload();
  await editor.title("decode").click();
  await editor.press("Meta+d");
  await expect(editor.nodes).toHaveCount(8);
  await editor.press("Meta+z");
  await expect(editor.nodes).toHaveCount(7);
  await expect(editor.button("Run")).toHaveAttribute("title", "⌘+Enter");

  const box = async () => (await editor.node("sampler").boundingBox()) ?? { x: NaN, width: NaN };
  const { x, width } = await box();
  await page.mouse.move(600, 740);
  await page.mouse.wheel(40, 0);
  await expect.poll(box).toMatchObject({ x: expect.closeTo(x - 40), width: expect.closeTo(width) });
  await page.keyboard.down("Control"); // which is how a browser reports a pinch
  await page.mouse.wheel(0, -100);
  await page.keyboard.up("Control");
  await expect.poll(async () => (await box()).width).toBeGreaterThan(width * 1.1);
  await editor.button("Preferences").click();
  await editor.choose("Scroll to zoom, for a mouse");
  await page.mouse.move(600, 740);
  await page.mouse.wheel(0, 400);
  await expect.poll(async () => (await box()).width).toBeLessThan(width * 0.9);
});

test("a node is renamed, cut and pasted, and its inputs are reset, disconnected and unnamed", async ({ editor }) => {
  await editor.title("canvas").click();
  await editor.press("F2");
  await editor.answer("Paper");
  await editor.inputCommand("sampler", "cfg", "Reset to default");
  await editor.inputCommand("sampler", "cfg", "Remove its name");
  await editor.inputCommand("sampler", "negative", "Disconnect");
  await editor.title("canvas").click();
  await editor.press("Control+x");
  await editor.press("Control+v");
  await expect(editor.title("1")).toHaveText("Paper");
  const { nodes, inputs } = await editor.exported();
  expect(nodes).not.toHaveProperty("canvas");
  expect(inputs).not.toHaveProperty("cfg");
  for (const name of ["cfg", "negative", "latent_image"]) expect(nodes.sampler?.inputs).not.toHaveProperty(name);
  const { nodes: drawn } = await editor.exported<{ nodes: object[] }>("Export for ComfyUI");
  expect(drawn).toContainEqual(expect.objectContaining({ type: "EmptyLatentImage", title: "Paper" }));
});
