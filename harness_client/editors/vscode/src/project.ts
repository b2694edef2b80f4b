// The runs of the workspace's project, kept fresh by events.
import { setTimeout as delay } from "node:timers/promises";
import * as vscode from "vscode";
import { Link } from "./link";
import { stateFolder } from "./places";
import { Problem, type Run } from "./protocol";
import type { Socket } from "./socket";

const LISTED_RUNS = 20;
const COALESCE_MS = 100;

type Status = "noFolder" | "loading" | "ready" | "error" | "disconnected";

export class Project implements vscode.Disposable {
  status: Status = "loading";
  runs: Run[] = [];
  problem?: Problem;
  socket?: Socket;

  private readonly changed = new vscode.EventEmitter<void>();
  readonly onChange = this.changed.event;
  private readonly connected = new vscode.EventEmitter<void>();
  readonly onConnect = this.connected.event;
  private link?: Link;
  private cwd = "";
  private isRefreshing = false;
  private isBehind = false;

  restart(): void {
    this.link?.close();
    this.socket = undefined;
    this.cwd = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? "";
    this.publish(this.cwd ? "loading" : "noFolder");
    this.link = new Link(
      stateFolder(vscode.workspace.getConfiguration("harness").get("home", "")),
      (socket) => {
        this.socket = socket;
        this.connected.fire();
        if (this.cwd) this.subscribe(socket);
        void this.refresh();
      },
      (problem) => {
        this.socket = undefined;
        this.fail(problem);
      },
    );
  }

  /** The connection, for something that the user has asked for. */
  get daemon(): Socket {
    if (this.socket) return this.socket;
    throw this.problem ?? new Problem("DISCONNECTED", "Still connecting to the daemon.", "Try again.");
  }

  /** However many events come, one reading is under way and at most one more is due. */
  async refresh(): Promise<void> {
    this.isBehind = true;
    if (this.isRefreshing) return;
    this.isRefreshing = true;
    while (this.isBehind && this.socket && this.cwd) {
      const socket = this.socket;
      await delay(COALESCE_MS);
      this.isBehind = socket !== this.socket;
      const result = await this.read(socket).catch(Problem.from);
      if (socket !== this.socket) continue;
      if (result instanceof Problem) this.fail(result);
      else this.publish("ready", result);
    }
    this.isRefreshing = false;
  }

  dispose(): void {
    this.link?.close();
    this.socket = undefined;
    this.changed.dispose();
  }

  private async read(socket: Socket): Promise<Run[]> {
    const listed = await socket.call("run.list", { cwd: this.cwd, limit: LISTED_RUNS });
    const runs = new Map(listed.runs.map((run) => [run.id, run]));
    // A list leaves out questions, and older runs that still wait for a person.
    for (const { run, state } of (await socket.call("run.inbox", { cwd: this.cwd })).items) {
      if (!runs.has(run) || state === "CLARIFYING") runs.set(run, await socket.call("run.show", { run }));
    }
    return [...runs.values()];
  }

  private subscribe(socket: Socket): void {
    // The latest event is asked for too, so that a reading always follows the start of the subscription.
    const events = socket.stream("events.subscribe", { cwd: this.cwd, last: 1 }, () => void this.refresh());
    events.done.catch((problem: Problem) => {
      // Without events, what is shown would go out of date unnoticed.
      if (problem.code === "LAGGED") this.subscribe(socket);
      else socket.close(problem);
    });
  }

  private fail(problem: Problem): void {
    this.publish(!this.cwd ? "noFolder" : problem.isAway ? "disconnected" : "error", [], problem);
  }

  private publish(status: Status, runs: Run[] = [], problem?: Problem): void {
    [this.status, this.runs, this.problem] = [status, runs, problem];
    this.changed.fire();
  }
}
