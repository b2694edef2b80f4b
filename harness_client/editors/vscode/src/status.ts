// The status bar item. Its text is only fixed words and counts.
import * as vscode from "vscode";
import type { Project } from "./project";
import { needsAPerson, summary } from "./runs";
import { label } from "./text";

const WORDS = { noFolder: "", loading: "loading", disconnected: "offline", error: "error" };

export function showStatus(project: Project): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("status", vscode.StatusBarAlignment.Left);
  item.name = "Harness";
  item.command = "harness.runs.focus";
  const listener = project.onChange(() => {
    const { status, problem, runs } = project;
    const isWaiting = runs.some(needsAPerson);
    item.text = `${isWaiting ? "$(bell-dot) " : ""}Harness: ${status === "ready" ? summary(runs) : WORDS[status]}`;
    item.tooltip = problem ? label(`${problem.message} ${problem.hint}`, 1000) : "Show the runs";
    item.backgroundColor = isWaiting ? new vscode.ThemeColor("statusBarItem.warningBackground") : undefined;
    if (status === "noFolder" || problem?.code === "NOT_FOUND") item.hide();
    else item.show();
  });
  return vscode.Disposable.from(item, listener);
}
