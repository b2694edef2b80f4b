// The view that lists runs, checks, approvals and questions.
import * as vscode from "vscode";
import type { Project } from "./project";
import type { Evidence, Location, Question, Run } from "./protocol";
import { checksOf, isClosed, locationsOf, needsAPerson, ordered, pending, stateOf, titleOf } from "./runs";
import { label, line } from "./text";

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

/** The files, what is shown and what is not, and the concerns. A concern opens its line. */
function proofRows(run: Run): Row[] {
  const rows: Row[] = [];
  if (run.files.length) rows.push(new Row(run, "files", icon("files"), "Files", run.files.join(", ")));
  if (run.shown !== null) {
    const shownBy = run.shown ? run.shown_by.join(", ") : "no test or check";
    rows.push(new Row(run, "shown", icon("beaker"), "Shown by", shownBy));
  }
  run.not_shown.forEach((gap, index) => rows.push(new Row(run, `gap/${index}`, icon("circle-slash"), "Not shown", gap)));
  run.concerns.forEach(({ path, line, text }, index) => {
    const place = path ? `${path}:${line ?? 1}` : "Concern";
    const row = new Row(run, `concern/${index}`, icon("warning", WAITING), place, text);
    rows.push(path ? row.opens("harness.failure", { location: { path, line: line ?? 1, message: text } }) : row);
  });
  return rows;
}

function runRow(run: Run): Row {
  const approval = pending(run);
  const asked = run.questions.map((question) =>
    new Row(run, question.id, icon("question", WAITING), "Answer", question.question).opens("harness.answer", {
      question,
    }),
  );
  if (approval) {
    const detail = `${line(titleOf(approval), 150)} · ${approval.id}`;
    asked.unshift(new Row(run, approval.id, icon("eye", WAITING), "Review", detail).opens("harness.review"));
  }
  // A narrow view cuts the end of a long task, so the state has a row of its own.
  const state = new Row(run, "state", icon("info"), stateOf(run), `${run.reason ?? ""} ${run.hint ?? ""}`);
  // The editor remembers by id whether a row is open, and a run that has ended should close.
  const row = new Row(run, isClosed(run) ? "closed" : "open", runIcon(run), run.title || run.task, run.id);
  row.contextValue = run.state === "READY_FOR_QA" && run.outcome === "proved" ? "readyRun" : "run";
  const checks = checksOf(run).map((check, index) => checkRow(run, check, index));
  const said = run.summary && !run.questions.length ? [new Row(run, "said", icon("comment"), "Agent says", run.summary)] : [];
  return row.holds([state, ...said, ...asked, ...proofRows(run), ...checks], !isClosed(run));
}

/** What the rows show and open. Of a row's run, a command needs no more than its id and worktree. */
function fingerprint(rows: Row[]): string {
  return JSON.stringify(rows, (name, value) => (name === "run" ? value.worktree : value));
}

export function showTree(project: Project): vscode.Disposable {
  const changed = new vscode.EventEmitter<void>();
  let rows: Row[] = [];
  const view = vscode.window.createTreeView<Row>("harness.runs", {
    treeDataProvider: {
      onDidChangeTreeData: changed.event,
      getTreeItem: (row) => row,
      getChildren: (row) => row?.children ?? rows,
    },
  });
  const listener = project.onChange(() => {
    const { status, problem, runs } = project;
    const fresh = ordered(runs).map(runRow);
    // A click during a redraw is lost, and most events change no row.
    if (fingerprint(fresh) !== fingerprint(rows)) {
      rows = fresh;
      changed.fire();
    }
    const waiting = runs.filter(needsAPerson).length;
    // The other states have fixed words, in package.json.
    const told = status === "error" && problem ? [problem.message, problem.hint, "Reload this view to try again."] : [];
    view.message = told.map((part) => label(part, 1000)).join("\n");
    view.badge = { value: waiting, tooltip: `${waiting} waiting for you` };
    void vscode.commands.executeCommand("setContext", "harness.status", status);
  });
  return vscode.Disposable.from(view, listener, changed);
}
