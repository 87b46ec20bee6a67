/** The editor as a user sees it, and the fixtures that open it. */

import { readFileSync } from "node:fs";
import { test as base, expect, type Locator, type Page } from "@playwright/test";
import { parseJson, toJson } from "../src/workflow/json";
import type { Point, Workflow } from "../src/workflow/model";
import { Server } from "./server";

export class Editor {
  constructor(readonly page: Page) {}

  get nodes(): Locator {
    return this.page.locator(".react-flow__node-step");
  }
  get wires(): Locator {
    return this.page.locator(".react-flow__edge");
  }
  get dialog(): Locator {
    return this.page.getByRole("dialog");
  }
  get gallery(): Locator {
    return this.page.getByRole("region", { name: "Gallery" }).locator(".picture");
  }

  get queue(): Locator {
    return this.page.getByRole("region", { name: "Queue", exact: true });
  }

  node = (id: string) => this.page.getByTestId(`rf__node-node:${encodeURIComponent(id)}`);
  title = (id: string) => this.node(id).getByRole("heading");
  state = (id: string) => this.node(id).locator(".state");
  input = (id: string, label: string) => this.node(id).getByLabel(label, { exact: true });
  inlet = (id: string, name: string) => this.node(id).locator(`.target[data-handleid="${name}"]`);
  outlet = (id: string, index = 0) => this.node(id).locator(`.source[data-handleid="${index}"]`);
  button = (name: string) => this.page.getByRole("button", { name, exact: true });
  press = (keys: string) => this.page.keyboard.press(keys);

  async choose(item: string): Promise<void> {
    await this.page.getByRole("menuitem", { name: item, exact: true }).click();
  }

  async command(item: string): Promise<void> {
    await this.page.getByRole("button", { name: /^Workflow:/ }).click();
    await this.choose(item);
  }

  async inputCommand(id: string, label: string, item: string): Promise<void> {
    await this.input(id, `Options for ${label}`).click();
    await this.choose(item);
  }

  /** Types into the dialog that has just opened, and presses Enter. */
  async answer(text: string): Promise<void> {
    await expect(this.dialog.locator("input").first()).toBeFocused();
    await this.page.keyboard.type(text);
    await this.press("Enter");
  }

  /** Waits until the view has stopped gliding. */
  async settle(): Promise<void> {
    await this.page.waitForTimeout(50); // for it to start
    await this.page.locator(".react-flow__viewport").evaluate(async ({ style }) => {
      for (let last = ""; style.transform !== last; await new Promise((done) => setTimeout(done, 60)))
        last = style.transform;
    });
  }

  async drag(from: Locator | Point, to: Locator | Point): Promise<void> {
    const [start, end] = [await centreOf(from), await centreOf(to)];
    await this.page.mouse.move(start.x, start.y);
    await this.page.mouse.down();
    await this.page.mouse.move(end.x, end.y, { steps: 5 });
    await this.page.mouse.up();
  }

  async drop(name: string, data: Buffer | string, type = "application/json", onto?: Locator): Promise<void> {
    const dataTransfer = await this.page.evaluateHandle(
      (file) => {
        const transfer = new DataTransfer();
        const bytes = Uint8Array.from(atob(file.base64), (letter) => letter.charCodeAt(0));
        transfer.items.add(new File([bytes], file.name, { type: file.type }));
        return transfer;
      },
      { name, type, base64: Buffer.from(data).toString("base64") },
    );
    await (onto ?? this.page.locator("main")).dispatchEvent("drop", { dataTransfer });
  }

  /** By dropping it as a file. */
  async open(workflow: object, name = "dropped"): Promise<void> {
    await this.drop(`${name}.json`, toJson(workflow));
    await expect(this.page).toHaveTitle(`${name} – Latentloom`);
    await expect(this.nodes.first()).toBeVisible();
  }

  async exported<T = Workflow>(item = "Export"): Promise<T> {
    const [download] = await Promise.all([this.page.waitForEvent("download"), this.command(item)]);
    return parseJson(readFileSync(await download.path(), "utf8"));
  }

  /** Presses Ctrl+Enter, and gives the job's id. */
  async submit(): Promise<string> {
    const [response] = await Promise.all([this.page.waitForResponse("**/v1/jobs"), this.press("Control+Enter")]);
    return (await response.json()).id;
  }

  /** Submits, waits until the picture is in the gallery, and gives the job's id. */
  async run(): Promise<string> {
    const id = await this.submit();
    await expect.poll(async () => (await this.job(id)).status).not.toMatch(/queued|running/);
    const { error, outputs } = await this.job(id);
    expect(error).toBeNull();
    await expect(this.gallery.first().getByRole("img")).toHaveAttribute("alt", outputs[0].name);
    return id;
  }

  async job(id: string) {
    return (await this.page.request.get(`/v1/jobs/${id}`)).json();
  }

  async workflowOf(job: string): Promise<Workflow> {
    return parseJson(await (await this.page.request.get(`/v1/jobs/${job}/workflow`)).text());
  }

  /** A quick picture from the graph that the editor opens on. */
  async shrink(): Promise<void> {
    await this.input("canvas", "width").fill("64");
    await this.input("canvas", "height").fill("64");
    await this.input("sampler", "steps").fill("2");
  }
}

export async function centreOf(place: Locator | Point): Promise<Point> {
  if ("x" in place) return place;
  await expect(place).toBeVisible();
  const { x = 0, y = 0, width = 0, height = 0 } = (await place.boundingBox()) ?? {};
  return { x: x + width / 2, y: y + height / 2 };
}

/** A workflow that needs no model: a plain picture, perhaps through one more node. */
export function plain(color: number, middle?: { type: string; inputs?: object }) {
  const nodes = {
    blank: { type: "EmptyImage", inputs: { width: 32, height: 32, color } },
    ...(middle && { middle: { ...middle, inputs: { ...middle.inputs, image: { from: "blank" } } } }),
    save: { type: "SaveImage", inputs: { images: { from: middle ? "middle" : "blank" } } },
  };
  return { latentloom: 1, nodes };
}

export const LOST_SERVER = /WebSocket connection|ERR_CONNECTION|ERR_EMPTY_RESPONSE|ERR_SOCKET_NOT_CONNECTED/;

interface Fixtures {
  editor: Editor;
  /** Starts a server for this test alone, without models. */
  ownServer(options?: string[], variables?: Record<string, string>): Promise<Server>;
  /** Any console error fails a test, unless the test adds a pattern for it here. */
  expectedErrors: RegExp[];
}

export const test = base.extend<Fixtures, { server: Server }>({
  server: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
    async ({}, use) => {
      const server = await new Server().addTinyModels().start();
      await use(server);
      await server.remove();
    },
    { scope: "worker" },
  ],
  baseURL: ({ server }, use) => use(server.url),
  expectedErrors: [
    async ({ context }, use) => {
      const [errors, expected]: [string[], RegExp[]] = [[], []];
      context.on("console", (message) => message.type() === "error" && errors.push(message.text()));
      context.on("weberror", (error) => errors.push(String(error.error().stack)));
      await use(expected);
      expect(errors.filter((error) => !expected.some((pattern) => pattern.test(error)))).toEqual([]);
    },
    { auto: true },
  ],
  ownServer: async ({ page }, use) => {
    let server: Server | undefined;
    await use((options, variables) => {
      server = new Server(options, variables);
      return server.start();
    });
    await page.close();
    await server?.remove();
  },
  editor: async ({ page }, use) => {
    const editor = new Editor(page);
    await page.goto("/");
    await expect(editor.node("sampler")).toBeVisible();
    await use(editor);
    await page.request.post("/queue", { data: { clear: true } });
    await page.request.post("/interrupt");
    await page.request.post("/v1/queue/resume");
  },
});
