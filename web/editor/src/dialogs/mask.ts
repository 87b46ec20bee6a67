/** A mask as the strokes that made it, so that undoing one is painting the others again. */

import type { Point } from "../workflow/model";

export type Stroke = { kind: "paint" | "erase"; width: number; points: Point[] } | { kind: "invert" | "clear" };

const COLOUR = "#ff3b6b";

/** Painted means to be repainted. In the picture itself that part is transparent. */
export function render(canvas: HTMLCanvasElement, opacity: CanvasImageSource, strokes: Stroke[]): void {
  drawInverse(canvas, opacity);
  for (const stroke of strokes) apply(canvas, stroke);
}

export function apply(canvas: HTMLCanvasElement, stroke: Stroke): void {
  const pen = penOf(canvas);
  if (!("points" in stroke)) {
    pen.globalCompositeOperation = stroke.kind === "invert" ? "xor" : "destination-out";
    pen.fillRect(0, 0, canvas.width, canvas.height);
    return;
  }
  pen.globalCompositeOperation = stroke.kind === "paint" ? "source-over" : "destination-out";
  pen.lineWidth = stroke.width;
  pen.beginPath();
  // A line of no length is not drawn, and a click should leave a dot.
  for (const { x, y } of stroke.points.slice(0, 1)) pen.moveTo(x - 0.01, y);
  for (const { x, y } of stroke.points) pen.lineTo(x, y);
  pen.stroke();
}

/** Only its transparency counts: the server puts that on the original, whose colours a canvas would lose. */
export async function asUpload(canvas: HTMLCanvasElement, name: string): Promise<File> {
  const result = Object.assign(document.createElement("canvas"), { width: canvas.width, height: canvas.height });
  drawInverse(result, canvas);
  const blob = await new Promise<Blob | null>((resolve) => result.toBlob(resolve));
  if (!blob) throw new Error("This picture is too large for the browser to paint on.");
  return new File([blob], name);
}

function drawInverse(canvas: HTMLCanvasElement, source: CanvasImageSource): void {
  const pen = penOf(canvas);
  pen.globalCompositeOperation = "source-over";
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.globalCompositeOperation = "destination-out";
  pen.drawImage(source, 0, 0);
}

function penOf(canvas: HTMLCanvasElement): CanvasRenderingContext2D {
  const pen = canvas.getContext("2d");
  if (!pen) throw new Error("This picture is too large for the browser to paint on.");
  return Object.assign(pen, { fillStyle: COLOUR, strokeStyle: COLOUR, lineCap: "round", lineJoin: "round" });
}
