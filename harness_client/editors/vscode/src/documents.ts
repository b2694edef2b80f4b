// Session documents: the daemon reads and changes an open one through the editor, and never behind it.
import { basename } from "node:path";
import * as vscode from "vscode";
import { environment } from "./decide";
import type { Project } from "./project";
import type { BufferReply, BufferRequest, Edit, Pane } from "./protocol";
import type { Socket, Stream } from "./socket";
import { label } from "./text";

const SESSION = /^\s*<!--\s*agent:exchange|^agent_doc_|^##\s+user\s*$/im;
const SEND_TIMEOUT_MS = 3 * 3600 * 1000;

function isSession(document: vscode.TextDocument): boolean {
  return document.uri.scheme === "file" && document.languageId === "markdown" && SESSION.test(document.getText());
}

/** The editor counts an empty line after a final line end. */
function linesOf(document: vscode.TextDocument): string[] {
  const lines = document.getText().split(/\r?\n/);
  return lines.at(-1) === "" ? lines.slice(0, -1) : lines;
}

function asTextEdit(document: vscode.TextDocument, { start, end, lines, prefix }: Edit): vscode.TextEdit {
  if (prefix) return vscode.TextEdit.insert(new vscode.Position(start, 0), prefix);
  const text = lines.map((line) => `${line}\n`).join("");
  // Past a last line that has no end.
  const lead = start >= document.lineCount ? "\n" : "";
  return vscode.TextEdit.replace(document.validateRange(new vscode.Range(start, 0, end, 0)), lead + text);
}

async function handle(document: vscode.TextDocument, request: BufferRequest): Promise<Omit<BufferReply, "id">> {
  if (request.kind === "read") return { lines: linesOf(document), version: document.version, is_modified: document.isDirty };
  if (document.version !== request.version) return { is_applied: false };
  const edit = new vscode.WorkspaceEdit();
  edit.set(document.uri, [...request.edits].reverse().map((each) => asTextEdit(document, each)));
  // It carries the version too, and is refused if a keystroke gets in between.
  if (request.edits.length && !(await vscode.workspace.applyEdit(edit))) return { is_applied: false };
  return !document.isDirty || (await document.save()) ? { is_applied: true } : { problem: "it could not be saved" };
}

export class Documents implements vscode.Disposable {
  private readonly attached = new Map<vscode.TextDocument, { socket: Socket; stream: Stream }>();
  private readonly subscriptions: vscode.Disposable[];

  constructor(private readonly project: Project) {
    this.subscriptions = [
      project.onConnect(() => vscode.workspace.textDocuments.forEach((document) => this.attach(document))),
      vscode.workspace.onDidOpenTextDocument((document) => this.attach(document)),
      vscode.workspace.onDidSaveTextDocument((document) => this.attach(document)),
      vscode.workspace.onDidCloseTextDocument((document) => {
        this.attached.get(document)?.stream.cancel();
        this.attached.delete(document);
      }),
    ];
  }

  dispose(): void {
    for (const subscription of this.subscriptions) subscription.dispose();
  }

  async send(): Promise<void> {
    const sending = this.project.daemon.call("doc.send", this.current(), SEND_TIMEOUT_MS);
    const place = { location: vscode.ProgressLocation.Window, title: "Harness: answering" };
    const { outcome } = await vscode.window.withProgress(place, () => sending);
    for (const warning of outcome?.warnings ?? ["There is nothing new."]) tell(warning);
  }

  async route(): Promise<void> {
    tellOf(await this.project.daemon.call("doc.route", this.current()));
  }

  async sync(): Promise<void> {
    const columns = vscode.window.visibleTextEditors
      .filter(({ document }) => isSession(document))
      .sort((one, other) => (one.viewColumn ?? 0) - (other.viewColumn ?? 0))
      .map(({ document }) => document.uri.fsPath);
    if (!columns.length) return tell("No editor shows a session document.");
    const { panes } = await this.project.daemon.call("doc.sync", { columns, env: environment() });
    panes.filter((pane) => pane.warning).forEach(tellOf);
  }

  private current(): { path: string; env: Record<string, string> } {
    const document = vscode.window.activeTextEditor?.document;
    if (document?.uri.scheme !== "file") throw new Error("Open a session document first.");
    this.attach(document);
    return { path: document.uri.fsPath, env: environment() };
  }

  private attach(document: vscode.TextDocument): void {
    const socket = this.project.socket;
    if (!socket || this.attached.get(document)?.socket === socket || !isSession(document)) return;
    const stream = socket.stream("doc.attach", { path: document.uri.fsPath }, async (request) => {
      if (request.kind === "attached") return;
      const reply = await handle(document, request).catch((error) => ({ problem: String(error) }));
      // If this fails, so has the connection.
      await socket.call("doc.reply", { ...reply, id: request.id }).catch(() => undefined);
    });
    this.attached.set(document, { socket, stream });
    stream.done.catch(() => this.attached.get(document)?.stream === stream && this.attached.delete(document));
  }
}

function tell(text: string): void {
  void vscode.window.showInformationMessage(label(text, 1000));
}

function tellOf(pane: Pane): void {
  tell(`${basename(pane.path)}: ${pane.action}. ${pane.warning ?? ""}`);
}
