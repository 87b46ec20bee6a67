import { Background, ReactFlow, type ReactFlowProps, useViewportStore } from "@xyflow/react";
import { type MouseEvent, useEffect, useState } from "react";
import { canvasMenu, selectionMenu } from "../actions/menus";
import { searchNodes } from "../actions/nodes";
import { useAppearance } from "../state/appearance";
import { useDocument } from "../state/document";
import { showMenu } from "../state/overlays";
import { type FlowNode, itemsOf, type Wire } from "./elements";
import { GroupView } from "./GroupView";
import { NodeView } from "./NodeView";
import { NoteView } from "./NoteView";
import { onEdgesChange, onNodesChange, select, useCanvas } from "./store";
import { FIT, onCanvas, trackPointer } from "./view";
import { useLooseWire, wiring } from "./wiring";

// A graph of more nodes than this draws only what is in view, and only titles when the rest is too small to read.
const MANY_NODES = 60;
const FAR_ZOOM = 0.55;

const pointOf = ({ clientX, clientY }: { clientX: number; clientY: number }) => ({ x: clientX, y: clientY });

const SETTINGS: ReactFlowProps<FlowNode, Wire> = {
  ...wiring,
  nodeTypes: { step: NodeView, frame: GroupView, note: NoteView },
  onNodesChange,
  onEdgesChange,
  onInit: (flow) => useCanvas.setState({ flow }),
  onPointerMove: (event) => trackPointer(pointOf(event)),
  onPointerLeave: () => trackPointer(),
  onDoubleClick(event: MouseEvent) {
    if ((event.target as Element).matches(".react-flow__pane")) searchNodes(onCanvas(pointOf(event)));
  },
  onPaneContextMenu(event) {
    event.preventDefault();
    showMenu(pointOf(event), ...canvasMenu(onCanvas(pointOf(event))));
  },
  onNodeContextMenu(event, node) {
    if (event.defaultPrevented || (event.target as Element).matches("input, textarea")) return;
    event.preventDefault();
    if (!node.selected) select(itemsOf([node]));
    showMenu(pointOf(event), ...selectionMenu());
  },
  fitViewOptions: FIT,
  panOnScrollSpeed: 1,
  minZoom: 0.05,
  maxZoom: 2,
  zoomOnDoubleClick: false,
  connectOnClick: false,
  connectionRadius: 16,
  edgesFocusable: false,
  deleteKeyCode: null,
  selectionKeyCode: ["Control", "Meta", "Shift"],
  multiSelectionKeyCode: ["Control", "Meta", "Shift"],
  attributionPosition: "bottom-right",
};

export function Canvas() {
  return <Flow key={useDocument(({ serial }) => serial)} />;
}

function Flow() {
  const nodes = useCanvas((canvas) => canvas.nodes);
  const edges = useCanvas((canvas) => canvas.edges);
  const isWiring = useLooseWire(({ end }) => end !== undefined);
  const pansOnScroll = useAppearance(({ scrolling }) => scrolling === "pans");
  const [startsWithNodes] = useState(nodes.length > 0);
  const isLarge = nodes.length > MANY_NODES;
  const [isFar, setIsFar] = useState(true);
  return (
    <ReactFlow
      {...SETTINGS}
      nodes={nodes}
      edges={edges}
      fitView={startsWithNodes}
      panOnScroll={pansOnScroll}
      data-wiring={isWiring}
      data-far={isLarge && isFar}
      onlyRenderVisibleElements={isLarge && !isFar}
    >
      {isLarge ? <ZoomWatcher onFar={setIsFar} /> : <Background gap={24} size={1.3} />}
      {nodes.length === 0 && <p className="hint">Double-click to add a node, or drop a workflow or a picture here.</p>}
    </ReactFlow>
  );
}

function ZoomWatcher({ onFar }: { onFar(isFar: boolean): void }) {
  const isFar = useViewportStore(({ transform }) => transform[2] < FAR_ZOOM);
  useEffect(() => onFar(isFar), [isFar, onFar]);
  return null;
}
