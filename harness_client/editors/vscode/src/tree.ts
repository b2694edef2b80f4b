// The view that lists runs, checks, approvals and questions.
import * as vscode from "vscode";
import type { Project } from "./project";
import type { Evidence, Location, Question, Run } from "./protocol";
import { checksOf, isClosed, locationsOf, needsAPerson, ordered, pending, stateOf, titleOf } from "./runs";
import { label } from "./text";

/** What a command acts on. */
export interface Target {
  run: Run;
  location?: Location;
  question?: Question;
}

const icon = (name: string, colour?: string) =>
  new vscode.ThemeIcon(name, colour ? new vscode.ThemeColor(colour) : undefined);
const GOOD = "testing.iconPassed";
const BAD = "testing.iconFailed";
const WAITING = "list.warningForeground";
const CHECK_ICONS: Record<string, vscode.ThemeIcon> = {
  passed: icon("check", GOOD),
  failed: icon("close", BAD),
  stale: icon("history", WAITING),
};

class Row extends vscode.TreeItem implements Target {
  children: Row[] = [];

  constructor(
    readonly run: Run,
    key: string,
    iconPath: vscode.ThemeIcon,
    title: string,
    detail = "",
  ) {
    super(label(title));
    this.id = `${run.id}/${key}`;
    this.iconPath = iconPath;
    this.description = label(detail);
    // A string, which unlike a MarkdownString is shown as it is.
    this.tooltip = `${label(title, 1000)}\n${label(detail, 1000)}`.trim();
  }

  opens(command: string, target: Partial<Target> = {}): this {
    this.command = { command, title: "Open", arguments: [{ run: this.run, ...target }] };
    return this;
  }

  holds(children: Row[], isOpen = true): this {
    const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
    this.children = children;
    this.collapsibleState = !children.length ? None : isOpen ? Expanded : Collapsed;
    return this;
  }
}

function runIcon(run: Run): vscode.ThemeIcon {
  if (needsAPerson(run)) return icon("bell-dot", WAITING);
  if (isClosed(run)) return icon(run.state === "COMPLETE" ? "git-merge" : "circle-slash");
  if (run.outcome === "working") return icon("play-circle", "charts.blue");
  return run.outcome === "proved" ? icon("pass", GOOD) : icon("error", BAD);
}

function checkRow(run: Run, check: Evidence, index: number): Row {
  const key = `check/${index}/${check.status}`;
  const detail = check.status.replaceAll("_", " ") + (check.reason ? `: ${check.reason}` : "");
  const look = CHECK_ICONS[check.status] ?? icon("circle-outline");
  const row = new Row(run, key, look, check.check, detail + (check.flaky ? ", but flaky" : ""));
  const places = locationsOf(check).map((location, number) =>
    new Row(run, `${key}/${number}`, icon("go-to-file"), `${location.path}:${location.line}`, location.message).opens(
      "harness.failure",
      { location },
    ),
  );
  return places.length ? row.holds(places) : row.opens("harness.logs");
}

function runRow(run: Run): Row {
  const approval = pending(run);
  const asked = run.questions.map((question) =>
    new Row(run, question.id, icon("question", WAITING), "Answer", question.question).opens("harness.answer", {
      question,
    }),
  );
  if (approval) {
    asked.unshift(new Row(run, approval.id, icon("eye", WAITING), "Review", titleOf(approval)).opens("harness.review"));
  }
  // A narrow view cuts the end of a long task, so the state has a row of its own.
  const state = new Row(run, "state", icon("info"), stateOf(run), `${run.reason ?? ""} ${run.hint ?? ""}`);
  // The editor remembers by id whether a row is open, and a run that has ended should close.
  const row = new Row(run, isClosed(run) ? "closed" : "open", runIcon(run), run.task, run.id);
  row.contextValue = "run";
  return row.holds([state, ...asked, ...checksOf(run).map((check, index) => checkRow(run, check, index))], !isClosed(run));
}

export function showTree(project: Project): vscode.Disposable {
  const view = vscode.window.createTreeView<Row>("harness.runs", {
    treeDataProvider: {
      onDidChangeTreeData: project.onChange,
      getTreeItem: (row) => row,
      getChildren: (row) => row?.children ?? ordered(project.runs).map(runRow),
    },
  });
  const listener = project.onChange(() => {
    const { status, problem, runs } = project;
    const waiting = runs.filter(needsAPerson).length;
    // The other states have fixed words, in package.json.
    view.message =
      status === "error" && problem ? label(`${problem.message} ${problem.hint} Then reload this view.`, 1000) : "";
    view.badge = { value: waiting, tooltip: `${waiting} waiting for you` };
    void vscode.commands.executeCommand("setContext", "harness.status", status);
  });
  return vscode.Disposable.from(view, listener);
}
