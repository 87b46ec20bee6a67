import { Canvas } from "../canvas/Canvas";
import { SidePanel } from "../panel/SidePanel";
import { useAppearance } from "../state/appearance";
import { useIsUnprotected } from "../state/drafts";
import { useJobs } from "../state/jobs";
import { useOverlays } from "../state/overlays";
import { Menu } from "../ui/Menu";
import { Toasts } from "../ui/Toasts";
import { Toolbar } from "./Toolbar";
import { TopBar } from "./TopBar";

export function App() {
  const hasPanel = useAppearance((appearance) => appearance.hasPanel);
  return (
    <>
      <TopBar />
      <main>
        <Toolbar />
        <Canvas />
        <Warning />
      </main>
      {hasPanel && <SidePanel />}
      <OpenDialog />
      <Menu />
      <Toasts />
    </>
  );
}

function OpenDialog() {
  return useOverlays(({ dialog }) => dialog);
}

function Warning() {
  const isOffline = useJobs((jobs) => jobs.isOffline);
  const isUnprotected = useIsUnprotected();
  if (!isOffline && !isUnprotected) return null;
  return (
    <p className="warning" role="status">
      {isUnprotected
        ? "The browser cannot keep a draft of this workflow. Save or export it, or delete old drafts under Open."
        : "The server cannot be reached. Reconnecting… Your work is kept in this browser."}
    </p>
  );
}
