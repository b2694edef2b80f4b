// A run's logs, and the places where its checks failed.
import { join } from "node:path";
import * as vscode from "vscode";
import { Log } from "./log";
import type { Page, Pages } from "./pages";
import type { Project } from "./project";
import { Problem } from "./protocol";
import { checksOf, locationsOf } from "./runs";
import { label } from "./text";
import type { Target } from "./tree";

export async function showLogs(project: Project, pages: Pages<Page>, { run }: Target): Promise<void> {
  const uri = pages.uri(`${run.id} logs`);
  await pages.show(uri, new Log(project, run.id, () => pages.update(uri)));
}

/** Keeps the end of a page in sight as it grows, unless the reader has scrolled away from there. */
export function followGrowth(scheme: string): vscode.Disposable {
  return vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
    if (document.uri.scheme !== scheme || !document.uri.path.endsWith(" logs.harness")) return;
    const grownAt = Math.min(...contentChanges.map((change) => change.range.start.line));
    const end = document.lineAt(document.lineCount - 1).range.end;
    for (const editor of vscode.window.visibleTextEditors) {
      if (editor.document === document && editor.visibleRanges.some((range) => range.end.line >= grownAt - 1)) {
        editor.revealRange(new vscode.Range(end, end));
      }
    }
  });
}

export async function goToFailure({ run, location }: Target): Promise<void> {
  if (!run.worktree) throw new Problem("NOT_FOUND", `The worktree of run ${run.id} is gone.`, "Its logs remain.");
  const choices = checksOf(run)
    .flatMap(locationsOf)
    .map((place) => ({ place, label: label(`${place.path}:${place.line}`), description: label(place.message) }));
  if (!location && !choices.length) {
    throw new Problem("NOT_FOUND", "No failing check names a place.", "See the run's logs.");
  }
  const place = location ?? (choices.length === 1 ? choices[0] : await vscode.window.showQuickPick(choices))?.place;
  if (!place) return;
  const start = new vscode.Position(place.line - 1, 0);
  const file = vscode.Uri.file(join(run.worktree, place.path));
  await vscode.window.showTextDocument(file, { selection: new vscode.Range(start, start) });
}
