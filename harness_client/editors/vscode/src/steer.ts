// Starts runs, and merges them. Neither waits: the view shows how it goes.
import * as vscode from "vscode";
import { environment } from "./decide";
import type { Project } from "./project";
import { Problem } from "./protocol";
import { stateOf } from "./runs";
import { label } from "./text";
import type { Target } from "./tree";

/** What was last typed, until a run has been started with it. */
let draft = "";

export async function start(project: Project): Promise<void> {
  const cwd = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath;
  if (!cwd) throw new Problem("NOT_FOUND", "No folder is open.", "Open a git repository.");
  const task = await vscode.window.showInputBox({ title: "The task of the new run", value: draft, ignoreFocusOut: true });
  if (!task?.trim()) return;
  draft = task;
  const choices = [
    { label: "Keep it for my review", land: false },
    { label: "Land it once it is proved", land: true },
  ];
  const choice = await vscode.window.showQuickPick(choices, { title: label(task), ignoreFocusOut: true });
  if (!choice) return;
  const { run } = await project.daemon.call("run.start", { cwd, task, land: choice.land, detach: true, env: environment() });
  draft = "";
  void vscode.window.showInformationMessage(run ? `Started run ${run.id}.` : "Dry-run mode: nothing was started.");
}

export async function merge(project: Project, target: Target): Promise<void> {
  // A row's run may be older than what the row shows.
  const run = await project.daemon.call("run.show", { run: target.run.id });
  const choices = [
    { label: "Merge", resolve: false },
    { label: "Merge, and have the agent resolve any conflict", resolve: true },
  ];
  const choice = await vscode.window.showQuickPick(choices, {
    title: label(`Merge ${run.id} into ${run.target ?? "HEAD"}?`),
    placeHolder: label(`${run.title}, ${stateOf(run)}; concerns: ${run.concerns.length}`),
  });
  if (!choice) return;
  const request = { run: run.id, resolve: choice.resolve, detach: true, env: environment() };
  const queued = await project.daemon.call("run.merge", request);
  void vscode.window.showInformationMessage(label(`Run ${queued.id}: ${stateOf(queued)}.`));
}
