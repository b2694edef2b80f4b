// Joins the parts, and declares the commands.
import * as vscode from "vscode";
import { Diffs } from "./comments";
import { Decisions } from "./decide";
import { Documents } from "./documents";
import { followGrowth, goToFailure, showLogs } from "./inspect";
import { remember } from "./memory";
import { type Page, Pages } from "./pages";
import { Project } from "./project";
import { Problem, type Run, type Scope } from "./protocol";
import { checksOf, locationsOf, ordered, pending, stateOf } from "./runs";
import { showStatus } from "./status";
import { merge, start } from "./steer";
import { label } from "./text";
import { showTree, type Target } from "./tree";

export function activate(context: vscode.ExtensionContext): void {
  const project = new Project();
  const pages = new Pages<Page>("harness");
  const decisions = new Decisions(project);
  const diffs = new Diffs(project, vscode.Uri.joinPath(context.globalStorageUri, "comments").fsPath);
  const documents = new Documents(project);

  function command<Args extends unknown[]>(name: string, action: (...args: Args) => unknown): vscode.Disposable {
    return vscode.commands.registerCommand(`harness.${name}`, async (...args: Args) => {
      try {
        await action(...args);
      } catch (error) {
        const { message, hint } = Problem.from(error);
        void vscode.window.showWarningMessage(label(`${message} ${hint}`, 1000));
        void project.refresh();
      }
    });
  }

  /** From the palette there is no target, so it is the only run that suits, or the user chooses. */
  function onRun(action: (target: Target) => Promise<void>, suits = (_: Run) => true, none = "There is no run yet.") {
    return async (target?: Target) => {
      if (project.problem) throw project.problem;
      if (target?.run) return action(target);
      const choices = ordered(project.runs)
        .filter(suits)
        .map((run) => ({ run, label: label(run.task), description: `${stateOf(run)} · ${run.id}` }));
      if (!choices.length) return void vscode.window.showInformationMessage(none);
      const choice =
        choices.length === 1 ? choices[0] : await vscode.window.showQuickPick(choices, { placeHolder: "Which run?" });
      if (choice) await action(choice);
    };
  }

  const hasLocations = (run: Run) => checksOf(run).flatMap(locationsOf).length > 0;
  const hasApproval = (run: Run) => pending(run) !== undefined;
  const isReady = (run: Run) => run.state === "READY_FOR_QA" && run.outcome === "proved";
  const hasQuestions = (run: Run) => run.questions.length > 0;

  context.subscriptions.push(
    project,
    pages,
    decisions,
    diffs,
    documents,
    showTree(project),
    showStatus(project),
    followGrowth(pages.scheme),
    command("start", () => start(project)),
    command("merge", onRun((target) => merge(project, target), isReady, "No run is ready to merge.")),
    command("diff", onRun((target) => diffs.show(target))),
    // A menu passes the page's address, and the link of a comment its row.
    command("comment", (row?: unknown) => diffs.comment(typeof row === "number" ? row : undefined)),
    command("revise", () => diffs.send()),
    command("logs", onRun((target) => showLogs(project, pages, target))),
    command("failure", onRun(goToFailure, hasLocations, "No failing check names a place.")),
    command("review", onRun((target) => decisions.review(target), hasApproval, "Nothing awaits approval.")),
    command("answer", onRun((target) => decisions.answer(target), hasQuestions, "No run has an open question.")),
    // A button in the editor's title passes an object of its own after the address, and that has no scope.
    command("approve", (uri?: vscode.Uri, how?: { scope?: Scope }) => decisions.approve(uri, how?.scope)),
    command("reject", (uri?: vscode.Uri) => decisions.reject(uri)),
    command("remember", () => remember(project)),
    command("send", () => documents.send()),
    command("route", () => documents.route()),
    command("sync", () => documents.sync()),
    command("reload", () => project.restart()),
    vscode.workspace.onDidChangeWorkspaceFolders(() => project.restart()),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("harness")) project.restart();
    }),
    // An edit in a worktree makes its evidence stale, of which no event tells.
    vscode.workspace.onDidSaveTextDocument(({ fileName }) => {
      if (project.runs.some(({ worktree }) => worktree && fileName.startsWith(`${worktree}/`))) void project.refresh();
    }),
  );
  project.restart();
}
