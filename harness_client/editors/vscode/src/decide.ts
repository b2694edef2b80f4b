// Approvals and questions. An approval is decided only from the page that shows it, and by its id.
import { createHash } from "node:crypto";
import * as vscode from "vscode";
import { type Page, Pages } from "./pages";
import type { Project } from "./project";
import { Problem, type Run, type Scope } from "./protocol";
import { describe } from "./review";
import { pending, stateOf } from "./runs";
import { label } from "./text";
import type { Target } from "./tree";

const SCOPES: [Scope, string][] = [
  ["once", "Allow once"],
  ["run", "Allow for this run"],
  ["always", "Always allow in this project"],
];

interface Review extends Page {
  run: string;
  id: string;
  isOperation: boolean;
}

/** Less what VS Code sets for its extension host alone. With ELECTRON_RUN_AS_NODE, no check could start Electron. */
export function environment(): Record<string, string> {
  const entries = Object.entries(process.env).filter(([name]) => !/^(VSCODE_|ELECTRON_RUN_AS_NODE$)/.test(name));
  return Object.fromEntries(entries.map(([name, value]) => [name, value ?? ""]));
}

function tell(verb: string, run: Run): void {
  void vscode.window.showInformationMessage(label(`${verb}. Run ${run.id}: ${stateOf(run)}.`));
}

export class Decisions implements vscode.Disposable {
  private readonly reviews = new Pages<Review>("harness-review");
  private readonly lenses = vscode.languages.registerCodeLensProvider(
    { scheme: this.reviews.scheme },
    { provideCodeLenses: ({ uri }) => this.buttons(uri) },
  );

  constructor(private readonly project: Project) {}

  async review(target: Target): Promise<void> {
    // A list cuts long texts short, and only run.show has the whole.
    const run = await this.project.daemon.call("run.show", { run: target.run.id });
    const approval = pending(run);
    if (!approval) throw new Problem("STALE", `Run ${run.id} awaits no approval.`, run.hint ?? "");
    const shown =
      approval.kind === "publication"
        ? await this.project.daemon.call("spec.show", { run: run.id, name: "pull-request" })
        : undefined;
    const text = describe(run, approval, shown?.artifact.data);
    // Each text has an address of its own, so that a tab never shows one thing while it stands for another.
    const uri = this.reviews.uri(`${run.id} review`, createHash("sha256").update(text).digest("hex"));
    await this.reviews.show(uri, { text, run: run.id, id: approval.id, isOperation: approval.request !== null });
  }

  async approve(at?: vscode.Uri, scope: Scope = "once"): Promise<void> {
    const { uri, run, id } = this.shown(at);
    tell("Approved", await this.project.daemon.call("run.approve", { run, id, scope, env: environment() }));
    await this.reviews.close(uri);
  }

  async reject(at?: vscode.Uri): Promise<void> {
    const { uri, run, id, isOperation } = this.shown(at);
    const reason = await vscode.window.showInputBox({
      title: `Reject approval ${id}`,
      prompt: "Tell the agent why.",
      ignoreFocusOut: true,
      validateInput: (text) => (isOperation || text.trim() ? undefined : "The agent needs a reason."),
    });
    if (reason === undefined) return;
    tell("Rejected", await this.project.daemon.call("run.reject", { run, id, reason, env: environment() }));
    await this.reviews.close(uri);
  }

  async answer({ run, question = run.questions[0] }: Target): Promise<void> {
    if (!question) throw new Problem("NOT_FOUND", `Run ${run.id} has no open question.`, "");
    const options = question.options.map((option) => ({
      label: label(option.label),
      description: option.label === question.recommended ? label(`recommended. ${question.reason}`) : "",
      detail: label(option.consequence, 1000),
      answer: option.label,
    }));
    const settings = { title: label(question.question, 2000), ignoreFocusOut: true };
    const choice = await vscode.window.showQuickPick([...options, { label: "In my own words…", answer: "" }], settings);
    const answer = choice && (choice.answer || (await vscode.window.showInputBox(settings)));
    if (!answer) return;
    const now = await this.project.daemon.call("run.answer", { run: run.id, answers: { [question.id]: answer } });
    if (now.questions.length) await this.answer({ run: now });
    else tell("Answered", now);
  }

  dispose(): void {
    this.lenses.dispose();
    this.reviews.dispose();
  }

  private shown(uri = vscode.window.activeTextEditor?.document.uri): Review & { uri: vscode.Uri } {
    const review = this.reviews.at(uri);
    if (uri && review) return { ...review, uri };
    throw new Problem("NOT_FOUND", "No approval is shown here.", "Open one with Harness: Review Approval.");
  }

  private buttons(uri: vscode.Uri): vscode.CodeLens[] {
    const review = this.reviews.at(uri);
    if (!review) return [];
    const button = (title: string, command: string, ...rest: unknown[]) =>
      new vscode.CodeLens(new vscode.Range(0, 0, 0, 0), { title, command, arguments: [uri, ...rest] });
    const approving = review.isOperation
      ? SCOPES.map(([scope, title]) => button(title, "harness.approve", { scope }))
      : [button("Approve", "harness.approve")];
    return [...approving, button("Reject", "harness.reject")];
  }
}
