// A run's diff, and comments on its lines. They are kept in a file until the daemon has taken them, as one revision.
import * as fs from "node:fs";
import * as path from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as vscode from "vscode";
import { environment } from "./decide";
import { type Page, Pages } from "./pages";
import type { Project } from "./project";
import { type DiffComment, Problem } from "./protocol";
import { label, visible } from "./text";
import type { Target } from "./tree";

interface DiffPage extends Page {
  run: string;
  base: string;
  tree: string;
  hasPatch: boolean;
}

export class Diffs implements vscode.Disposable {
  private readonly pages = new Pages<DiffPage>("harness-diff");
  private isSending = false;
  private readonly changed = new vscode.EventEmitter<void>();
  private readonly lenses = vscode.languages.registerCodeLensProvider(
    { scheme: this.pages.scheme },
    { onDidChangeCodeLenses: this.changed.event, provideCodeLenses: ({ uri }) => this.buttons(uri) },
  );

  /** `folder` gets a file for each run that has unsent comments. */
  constructor(
    private readonly project: Project,
    private readonly folder: string,
  ) {}

  async show({ run }: Target): Promise<void> {
    const { base, tree, files, patch } = await this.project.daemon.call("run.diff", { run: run.id });
    const shown = patch ?? `The patch is over 2 MiB. To see it: git diff ${base} ${tree}`;
    const text = files.length ? visible(shown) : "This run has changed nothing.";
    // Each version has an address of its own, so that a comment is always on the text that was read.
    const uri = this.pages.uri(`${run.id} diff`, `${base}-${tree}`);
    await this.pages.show(uri, { text, run: run.id, base, tree, hasPatch: Boolean(patch) });
  }

  /** Comments on the selected lines, or edits the comment that starts at `atRow`. An empty text removes it. */
  async comment(atRow?: number): Promise<void> {
    const { editor, page } = this.shown();
    const { start, end } = editor.selection;
    // The editor has an empty line after the patch's last.
    const rows = editor.document.lineCount - 1;
    const row = Math.min(atRow ?? start.line + 1, rows);
    const earlier = this.on(page).find((comment) => comment.row === row);
    // A selection of whole lines ends at the start of the next.
    let last_row = Math.min(end.character === 0 && end.line > start.line ? end.line : end.line + 1, rows);
    if (earlier && (atRow || editor.selection.isEmpty)) last_row = earlier.last_row;
    const text = await vscode.window.showInputBox({
      title: label(`Comment on: ${editor.document.lineAt(row - 1).text}`, 100),
      value: earlier?.text,
      ignoreFocusOut: true,
    });
    if (text === undefined) return;
    const kept = this.of(page.run).filter((comment) => !isDeepStrictEqual(comment, earlier));
    if (text.trim()) kept.push({ base: page.base, tree: page.tree, row, last_row, text });
    this.keep(page.run, kept);
  }

  async send(): Promise<void> {
    const { editor, page } = this.shown();
    const comments = this.of(page.run);
    if (!comments.length) throw new Problem("NOT_FOUND", "There is nothing to send.", "Use Harness: Comment on Lines.");
    if (this.isSending) return;
    this.isSending = true;
    const run = await this.project.daemon
      .call("run.revise", { run: page.run, comments, detach: true, env: environment() })
      .finally(() => (this.isSending = false));
    const wasSent = (comment: DiffComment) => comments.some((sent) => isDeepStrictEqual(sent, comment));
    const typedSince = this.of(page.run).filter((comment) => !wasSent(comment));
    this.keep(page.run, typedSince);
    void vscode.window.showInformationMessage(`Sent. Run ${run.id} goes on.`);
    await this.pages.close(editor.document.uri);
  }

  dispose(): void {
    vscode.Disposable.from(this.lenses, this.changed, this.pages).dispose();
  }

  private of(run: string): DiffComment[] {
    const file = path.join(this.folder, run);
    return fs.existsSync(file) ? JSON.parse(fs.readFileSync(file, "utf8")) : [];
  }

  private on({ run, base, tree }: DiffPage): DiffComment[] {
    return this.of(run).filter((comment) => comment.base === base && comment.tree === tree);
  }

  private keep(run: string, comments: DiffComment[]): void {
    const file = path.join(this.folder, run);
    if (comments.length) {
      fs.mkdirSync(this.folder, { recursive: true, mode: 0o700 });
      fs.writeFileSync(`${file}.new`, JSON.stringify(comments));
      fs.renameSync(`${file}.new`, file);
    } else {
      fs.rmSync(file, { force: true });
    }
    this.changed.fire();
  }

  private shown(): { editor: vscode.TextEditor; page: DiffPage } {
    const editor = vscode.window.activeTextEditor;
    const page = this.pages.at(editor?.document.uri);
    if (editor && page?.hasPatch) return { editor, page };
    throw new Problem("NOT_FOUND", "No patch is shown here.", "Open one with Harness: Open Diff.");
  }

  private buttons(uri: vscode.Uri): vscode.CodeLens[] {
    const page = this.pages.at(uri);
    const count = page ? this.of(page.run).length : 0;
    if (!page || !count) return [];
    const button = (row: number, title: string, command: string, ...rest: unknown[]) =>
      new vscode.CodeLens(new vscode.Range(row - 1, 0, row - 1, 0), { title, command, arguments: rest });
    return [
      button(1, count === 1 ? "Send 1 comment" : `Send ${count} comments`, "harness.revise"),
      ...this.on(page).map(({ row, text }) => button(row, label(text), "harness.comment", row)),
    ];
  }
}
