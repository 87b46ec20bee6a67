/** How soon the editor is usable, and how smoothly it moves a graph of 300 nodes. Run it with `make editor-benchmark`. */

import { setTimeout as sleep } from "node:timers/promises";
import { type Browser, expect, type Page } from "@playwright/test";
import type { Opening } from "../src/server/replies";
import { isLink, type Point, type WorkflowFile } from "../src/workflow/model";
import { centreOf, type Editor, test } from "../tests/editor";

const NODES = 300;
const LOADS = 7;
const MOVE_SECONDS = 3;
const MOUSE_HERTZ = 125;

test("the editor is usable within a second, and moves 300 nodes at 30 frames a second", async ({
  editor,
  page,
  browser,
  server,
}) => {
  await expect(page.getByLabel("Plan")).toContainText("to run"); // the worker has finished starting
  await expect(editor.node("positive")).toContainText("tokens");
  const first = await secondsUntilUsable(browser, server.url);
  console.log(`First visit, empty browser cache: usable after ${first.toFixed(2)} s (median of ${LOADS})`);
  expect.soft(first).toBeLessThan(1);

  const { workflow }: Opening = await (await page.request.get("/studio/opening")).json();
  await editor.open(repeated(workflow));
  await expect(editor.nodes).toHaveCount(NODES);
  await expect(page.getByLabel("Plan")).toContainText("to run");
  const large = await secondsUntilUsable(browser, server.url, await page.context().storageState());
  console.log(`The same, reopening ${NODES} nodes: ${large.toFixed(2)} s`);

  const sampler = "sampler 21";
  for (const zoom of [undefined, 0.35, 0.6, 1]) {
    if (zoom) await zoomTo(editor, sampler, zoom);
    const dragging = await framesPerSecond(
      page,
      await centreOf(editor.title(sampler)),
      `[data-id="node:${encodeURIComponent(sampler)}"]`,
    );
    const panning = await framesPerSecond(page, await emptySpot(page), ".react-flow__viewport");
    const view = zoom ? `At ${zoom * 100}%` : `All ${NODES} nodes in view`;
    console.log(`${view}: dragging ${dragging.toFixed(0)}, panning ${panning.toFixed(0)} frames a second`);
    expect.soft(Math.min(dragging, panning)).toBeGreaterThanOrEqual(30);
  }
});

/** Copies of text to image, in rows of five. */
function repeated({ nodes }: WorkflowFile): WorkflowFile {
  const ids = Object.keys(nodes);
  const spots = [
    [0, 150],
    [290, 0],
    [290, 180],
    [290, 360],
    [600, 100],
    [910, 100],
    [1150, 100],
  ];
  const entries = Array.from({ length: NODES }, (_, index) => {
    const [copy, id] = [Math.floor(index / ids.length), ids[index % ids.length] ?? ""];
    const node = structuredClone(nodes[id] ?? { type: "" });
    for (const value of Object.values(node.inputs ?? {})) if (isLink(value)) value.from += ` ${copy}`;
    const [x = 0, y = 0] = spots[index % ids.length] ?? [];
    return { id: `${id} ${copy}`, node, spot: { x: x + (copy % 5) * 1450, y: y + Math.floor(copy / 5) * 560 } };
  });
  return {
    latentloom: 1,
    nodes: Object.fromEntries(entries.map(({ id, node }) => [id, node])),
    layout: { nodes: Object.fromEntries(entries.map(({ id, spot }) => [id, spot])) },
  };
}

type Storage = NonNullable<Parameters<Browser["newContext"]>[0]>["storageState"];

/** From the start of the navigation until the frame after the one that shows the nodes and their wires. */
async function secondsUntilUsable(browser: Browser, url: string, storageState?: Storage): Promise<number> {
  const times = [];
  for (let load = 0; load < LOADS; load++) {
    const page = await browser.newPage({ storageState });
    await page.goto(url, { waitUntil: "commit" });
    const milliseconds = await page.evaluate(async () => {
      while (!document.querySelector(".react-flow__edge-path")) await new Promise(requestAnimationFrame);
      await new Promise(requestAnimationFrame);
      return performance.now();
    });
    times.push(milliseconds / 1000);
    await page.close();
  }
  return times.sort((a, b) => a - b)[LOADS >> 1] ?? NaN;
}

async function zoomTo(editor: Editor, id: string, zoom: number): Promise<void> {
  await editor.title(id).click();
  await editor.press(".");
  await sleep(1000);
  await editor.page.mouse.wheel(0, -500 * Math.log2(zoom)); // from 100%, at the rate of React Flow's wheel
  await sleep(1000);
  expect(((await editor.node(id).boundingBox())?.width ?? 0) / 256).toBeCloseTo(zoom, 1);
}

function emptySpot(page: Page): Promise<Point> {
  return page.evaluate(() => {
    for (let y = 200; y < 700; y += 5) {
      if (document.elementFromPoint(500, y)?.matches(".react-flow__pane")) return { x: 500, y };
    }
    throw new Error("There is no empty spot to pan from.");
  });
}

/** Drags in circles as a mouse would, without waiting for the page, and counts the frames in which the element moved. */
async function framesPerSecond(page: Page, start: Point, selector: string): Promise<number> {
  await page.mouse.move(start.x, start.y);
  await page.mouse.down();
  await page.mouse.move(start.x + 5, start.y, { steps: 2 });
  const counting = page.locator(selector).evaluate(async ({ style }, seconds) => {
    const began = performance.now();
    let frames = 0;
    for (let last = style.transform; performance.now() - began < seconds * 1000; last = style.transform) {
      await new Promise(requestAnimationFrame);
      if (style.transform !== last) frames++;
    }
    return (1000 * frames) / (performance.now() - began);
  }, MOVE_SECONDS);
  const moves = [];
  for (let tick = 0; tick <= (MOVE_SECONDS + 1) * MOUSE_HERTZ; tick++) {
    const angle = (2 * Math.PI * tick) / MOUSE_HERTZ;
    moves.push(page.mouse.move(start.x + 120 * Math.sin(angle), start.y + 120 * (1 - Math.cos(angle))));
    await sleep(1000 / MOUSE_HERTZ);
  }
  await Promise.all(moves);
  await page.mouse.up();
  return counting;
}
