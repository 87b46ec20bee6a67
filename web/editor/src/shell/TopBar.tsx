import { ChevronDown, Keyboard, PanelRight, Play, Settings2, Square } from "lucide-react";
import { useEffect } from "react";
import { commands } from "../actions/commands";
import { preferencesMenu, workflowMenu } from "../actions/menus";
import { Problems } from "../dialogs/Problems";
import { useAppearance } from "../state/appearance";
import { useChecks } from "../state/checks";
import { isUnsaved, useDocument, useWorkflow } from "../state/document";
import { mainRunningJob, useJobs } from "../state/jobs";
import { attempt, showDialog, showMenu } from "../state/overlays";
import { IconButton } from "../ui/IconButton";
import { spelled } from "../ui/keys";
import { counted } from "../workflow/words";
import { CommandButton } from "./CommandButton";

export function TopBar() {
  const name = useDocument((document) => document.name);
  const hasChanges = useDocument(isUnsaved);
  const hasPanel = useAppearance((appearance) => appearance.hasPanel);
  const progress = useJobs((jobs) => mainRunningJob(jobs)?.progress?.value);
  useEffect(() => {
    document.title = `${hasChanges ? "• " : ""}${name} – Latentloom`;
  }, [name, hasChanges]);
  return (
    <header className="top-bar">
      <img src={`${import.meta.env.BASE_URL}icon.svg`} alt="Latentloom" />
      <button
        type="button"
        className="name"
        aria-label={`Workflow: ${name}`}
        aria-haspopup="menu"
        onClick={(event) => showMenu(event.currentTarget, ...workflowMenu())}
      >
        <span>{name}</span>
        <ChevronDown aria-hidden />
      </button>
      <small className="saving">{hasChanges && "Unsaved changes"}</small>
      <Forecast />
      {progress !== undefined && (
        <button type="button" title={hint(commands.cancel)} onClick={() => attempt(commands.cancel.run)}>
          <Square aria-hidden /> Cancel
        </button>
      )}
      <button type="button" className="primary" title={hint(commands.run)} onClick={() => attempt(commands.run.run)}>
        <Play aria-hidden /> Run
      </button>
      <div className="tools">
        <IconButton
          icon={Settings2}
          label="Preferences"
          aria-haspopup="menu"
          onClick={(event) => showMenu(event.currentTarget, ...preferencesMenu())}
        />
        <CommandButton icon={Keyboard} command={commands.help} />
        <CommandButton icon={PanelRight} command={commands.panel} aria-expanded={hasPanel} />
      </div>
      {progress !== undefined && !hasPanel && <progress aria-label="Progress" value={progress} />}
    </header>
  );
}

const hint = ({ keys }: { keys?: string[] }) => spelled(keys?.[0] ?? "");

/** What pressing Run would do, or what stands in its way. */
function Forecast() {
  const { problems, downloads, verdicts } = useChecks();
  const isEmpty = useWorkflow(({ nodes }) => Object.keys(nodes).length === 0);
  if (isEmpty) return null;
  if (problems.length || downloads.length) {
    return (
      <button type="button" className={problems.length ? "danger" : undefined} onClick={() => showDialog(<Problems />)}>
        {problems.length ? counted(problems.length, "problem") : `${counted(downloads.length, "model")} to download`}
      </button>
    );
  }
  const toRun = [...(verdicts?.values() ?? [])].filter(({ runs }) => runs).length;
  return <output aria-label="Plan">{verdicts && `${toRun} to run · ${verdicts.size - toRun} cached`}</output>;
}
