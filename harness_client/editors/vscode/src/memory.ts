// Saves the selection as a memory that is anchored to its lines.
import { basename, dirname } from "node:path";
import * as vscode from "vscode";
import type { Project } from "./project";
import { Problem } from "./protocol";
import { label } from "./text";

export async function remember(project: Project): Promise<void> {
  const editor = vscode.window.activeTextEditor;
  if (editor?.document.uri.scheme !== "file") throw new Problem("NOT_FOUND", "Select lines of a file first.", "");
  const { document, selection } = editor;
  if (document.isDirty) throw new Problem("CONFLICT", "Save the file first:", "a memory is anchored to what is on disk.");
  const { start, end } = selection;
  // A selection of whole lines ends at the start of the next.
  const last = end.character === 0 && end.line > start.line ? end.line - 1 : end.line;
  const lines = document.getText(document.lineAt(start.line).range.union(document.lineAt(last).range));
  const about = `${basename(document.fileName)}:${start.line + 1}-${last + 1}`;
  const note = await vscode.window.showInputBox({
    title: label(`Remember about ${about}`),
    placeHolder: "Leave it empty to save the lines themselves",
    ignoreFocusOut: true,
  });
  if (note === undefined) return;
  const text = note.trim() || lines;
  const memory = await project.daemon.call("memory.add", { cwd: dirname(document.fileName), text, about });
  void vscode.window.showInformationMessage(label(`Saved memory ${memory.id}, about ${memory.about}.`));
}
