// A page that follows a run's output.
import type * as vscode from "vscode";
import type { Page } from "./pages";
import type { Project } from "./project";
import type { Problem } from "./protocol";
import type { Socket, Stream } from "./socket";
import { line, safe } from "./text";

const MAX_CHARS = 2_000_000;
const COALESCE_MS = 100;

export class Log implements Page {
  private output = "";
  private isCut = false;
  private note = "Loading…";
  private current = "";
  private cursor = "";
  private stream?: Stream;
  private seen?: { socket: Socket; event?: number };
  private timer?: NodeJS.Timeout;
  private listener?: vscode.Disposable;

  constructor(
    private readonly project: Project,
    private readonly run: string,
    private readonly onChange: () => void,
  ) {
    this.listener = project.onChange(() => this.follow());
    this.follow();
  }

  get text(): string {
    const start = this.isCut ? "[Earlier output is left out. `hctl logs` has it all.]\n" : "";
    return start + this.output + (this.note && this.lineBreak + this.note);
  }

  dispose(): void {
    this.listener?.dispose();
    this.listener = undefined;
    this.stream?.cancel();
    clearTimeout(this.timer);
  }

  private get lineBreak(): string {
    return this.output && !this.output.endsWith("\n") ? "\n" : "";
  }

  /** A stream ends when its run or the daemon stops. It goes on from the cursor once either has moved. */
  private follow(): void {
    const { socket, runs } = this.project;
    const event = runs.find((run) => run.id === this.run)?.cursor;
    if (this.stream || !socket || (this.seen?.socket === socket && this.seen.event === event)) return;
    this.seen = { socket, event };
    this.stream = socket.stream("run.logs", { run: this.run, follow: true, after: this.cursor }, (piece) => {
      if (piece.log !== this.current) this.output += `${this.lineBreak}==> ${line(piece.log)} <==\n`;
      [this.current, this.cursor] = [piece.log, piece.cursor];
      this.output += safe(piece.text);
      if (this.output.length > MAX_CHARS) [this.output, this.isCut] = [this.output.slice(-MAX_CHARS / 2), true];
      this.changed("");
    });
    this.stream.done.then(
      () => this.ended(this.output ? "" : "This run has no output yet."),
      (problem: Problem) => this.ended(`[${line(`${problem.message} ${problem.hint}`)}]`),
    );
  }

  private ended(note: string): void {
    this.stream = undefined;
    if (!this.listener) return;
    this.changed(note);
    this.follow();
  }

  private changed(note: string): void {
    this.note = note;
    this.timer ??= setTimeout(() => {
      this.timer = undefined;
      this.onChange();
    }, COALESCE_MS);
  }
}
