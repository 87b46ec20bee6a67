import { Brush, Contrast, Eraser, Trash2, Undo2 } from "lucide-react";
import { type KeyboardEvent, type PointerEvent, useCallback, useEffect, useRef, useState } from "react";
import * as api from "../server/api";
import { signed, withQuery } from "../server/http";
import { closeDialog } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { Form } from "../ui/Form";
import { IconButton } from "../ui/IconButton";
import { useLoaded } from "../ui/useLoaded";
import type { Point } from "../workflow/model";
import { apply, asUpload, render, type Stroke } from "./mask";

const BRUSH = { min: 1, max: 40, step: 1 }; // in hundredths of the picture's longer side

export function MaskEditor({ picture, onSaved }: { picture: string; onSaved(name: string): void }) {
  const opacity = useLoaded(useCallback(() => loadOpacity(picture), [picture]));
  const canvas = useRef<HTMLCanvasElement>(null);
  const drawing = useRef<Extract<Stroke, { points: Point[] }>>(undefined);
  const [strokes, setStrokes] = useState<Stroke[]>([]);
  const [tool, setTool] = useState<"paint" | "erase">("paint");
  const [brush, setBrush] = useState(10);
  const [cursor, setCursor] = useState<Point>();
  useEffect(() => {
    if (canvas.current && opacity) render(canvas.current, opacity, strokes);
  }, [opacity, strokes]);

  const { width = 1, height = 1 } = opacity ?? {};
  const brushWidth = (brush * Math.max(width, height)) / 100;
  const add = (stroke: Stroke) => setStrokes([...strokes, stroke]);
  const undo = () => setStrokes(strokes.slice(0, -1));

  const follow = (event: PointerEvent<HTMLCanvasElement>) => {
    const box = event.currentTarget.getBoundingClientRect();
    const point = {
      x: ((event.clientX - box.x) * width) / box.width,
      y: ((event.clientY - box.y) * height) / box.height,
    };
    setCursor(point);
    if (!drawing.current) return;
    drawing.current.points.push(point);
    apply(event.currentTarget, { ...drawing.current, points: drawing.current.points.slice(-2) });
  };
  const press = (event: PointerEvent<HTMLCanvasElement>) => {
    event.currentTarget.setPointerCapture(event.pointerId);
    drawing.current = { kind: event.button === 2 ? "erase" : tool, width: brushWidth, points: [] };
    follow(event);
  };
  const lift = () => {
    if (drawing.current) add(drawing.current);
    drawing.current = undefined;
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const { key, ctrlKey, metaKey, shiftKey } = event;
    if (key === "Escape" && strokes.length) event.preventDefault(); // only Cancel throws a painting away
    if (key === "z" && (ctrlKey || metaKey) && !shiftKey) undo();
    if (key === "[") setBrush(Math.max(BRUSH.min, brush - 1));
    if (key === "]") setBrush(Math.min(BRUSH.max, brush + 1));
  };
  const save = async () => {
    if (!canvas.current) return;
    const stem = picture.replace(/^.*[/\\]/, "").replace(/(-masked( \(\d+\))?)?\.\w+( \[\w+])?$/, "");
    onSaved(await api.uploadMask(await asUpload(canvas.current, `${stem}-masked.png`), picture));
    closeDialog();
  };

  const tools = (
    <div className="tools">
      <IconButton icon={Brush} label="Brush" aria-pressed={tool === "paint"} onClick={() => setTool("paint")} />
      <IconButton icon={Eraser} label="Eraser" aria-pressed={tool === "erase"} onClick={() => setTool("erase")} />
      <input
        type="range"
        aria-label="Brush size"
        {...BRUSH}
        value={brush}
        onChange={(event) => setBrush(event.target.valueAsNumber)}
      />
      <IconButton icon={Undo2} label="Undo" aria-disabled={!strokes.length} onClick={undo} />
      <IconButton icon={Contrast} label="Invert" onClick={() => add({ kind: "invert" })} />
      <IconButton icon={Trash2} label="Clear" onClick={() => add({ kind: "clear" })} />
      <small>{opacity && `${width} × ${height}`}</small>
    </div>
  );
  return (
    <Dialog title="Paint over what should change" size="large" isSticky onKeyDown={onKeyDown}>
      <Form confirm="Use this mask" onSubmit={save} buttons={tools}>
        <div className="stage">
          {opacity && (
            <div
              className="easel"
              style={{ aspectRatio: width / height, width: `min(100cqw, ${(100 * width) / height}cqh)` }}
            >
              <img src={viewOf(picture, { channel: "rgb", preview: "jpeg;95" })} alt="" />
              <canvas
                ref={canvas}
                aria-label="Mask"
                width={width}
                height={height}
                onPointerDown={press}
                onPointerMove={follow}
                onPointerUp={lift}
                onPointerCancel={lift}
                onPointerLeave={() => setCursor(undefined)}
                onContextMenu={(event) => event.preventDefault()}
              />
              <svg viewBox={`0 0 ${width} ${height}`} aria-hidden>
                {cursor && <circle cx={cursor.x} cy={cursor.y} r={brushWidth / 2} />}
              </svg>
            </div>
          )}
        </div>
      </Form>
    </Dialog>
  );
}

const viewOf = (picture: string, query: Record<string, string>) => signed(withQuery(api.inputUrl(picture), query));

function loadOpacity(name: string): Promise<HTMLImageElement> {
  return new Promise((resolve, reject) => {
    const image = Object.assign(new Image(), { src: viewOf(name, { channel: "a" }) });
    image.onload = () => resolve(image);
    image.onerror = () => reject(new Error(`The picture ${name} cannot be loaded.`));
  });
}
