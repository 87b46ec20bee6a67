import "@xyflow/react/base.css";
import "./styles/base.css";
import "./styles/shell.css";
import "./styles/nodes.css";
import "./styles/dialogs.css";
import { createRoot } from "react-dom/client";
import { listen } from "./actions/listeners";
import * as api from "./server/api";
import { Refusal, token } from "./server/http";
import { App } from "./shell/App";
import { Gate } from "./shell/Gate";
import { setTheme, useAppearance } from "./state/appearance";
import { keepChecking } from "./state/checks";
import { open } from "./state/document";
import { keepDrafts, lastDraft, resume } from "./state/drafts";
import { followJobs } from "./state/jobs";
import { messageOf } from "./state/overlays";
import { placed } from "./workflow/placing";
import { register } from "./workflow/schema";

/** Out of the address bar, where it would be seen and bookmarked. */
function takeToken(): void {
  const given = new URLSearchParams(location.search).get("token");
  if (given === null) return;
  token.set(given);
  history.replaceState(null, "", location.pathname);
}

async function start(): Promise<void> {
  const loadTypes = async () => register(await api.nodeTypes());
  await loadTypes();
  keepDrafts();
  keepChecking();
  const draft = lastDraft();
  if (draft) resume(draft);
  else open(placed((await api.opening()).workflow));
  followJobs(loadTypes); // a server that has restarted may have other plug-ins
  listen();
}

takeToken();
setTheme(useAppearance.getState().theme);
const root = createRoot(document.getElementById("root") as HTMLElement);
start().then(
  () => root.render(<App />),
  (error) =>
    root.render(
      <Gate message={messageOf(error)} needsToken={error instanceof Refusal && error.code === "unauthorized"} />,
    ),
);
