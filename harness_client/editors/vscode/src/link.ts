// Keeps a connection to the daemon. While there is none, it watches the state folder for a daemon to start.
import { existsSync, type FSWatcher, watch } from "node:fs";
import { basename, dirname, join } from "node:path";
import { RECORD, recordedSocket } from "./places";
import { Problem } from "./protocol";
import { Socket } from "./socket";

// A daemon records its socket a moment before it listens.
const RETRY_DELAYS_MS = [50, 200, 800, 3000];

export class Link {
  private socket?: Socket;
  private watcher?: FSWatcher;
  private timer?: NodeJS.Timeout;
  private stamp?: string;
  private delaysMs: number[] = [];
  private isClosed = false;

  constructor(
    private readonly state: string,
    private readonly onUp: (socket: Socket) => void,
    private readonly onDown: (problem: Problem) => void,
  ) {
    this.connect();
  }

  close(): void {
    this.isClosed = true;
    this.rest();
    this.socket?.close();
  }

  private rest(): void {
    this.watcher?.close();
    clearTimeout(this.timer);
  }

  private connect(): void {
    this.rest();
    const record = recordedSocket(this.state);
    this.stamp = record?.stamp;
    if (!record?.path) return this.down(Problem.away("The daemon is not running."));
    const socket = (this.socket = new Socket(record.path, (problem) => this.down(problem)));
    socket.call("hello", { protocol: 1, client: "vscode" }).then(
      () => {
        // A lost connection is not tried again by itself: under socket activation, that would undo `hctl daemon stop`.
        this.delaysMs = [];
        this.onUp(socket);
      },
      (error) => socket.close(Problem.from(error)),
    );
  }

  private down(problem: Problem): void {
    if (this.isClosed) return;
    this.onDown(problem);
    this.wait();
  }

  private wait(): void {
    this.rest();
    let [folder, awaited] = [this.state, RECORD];
    while (!existsSync(folder) && folder !== dirname(folder)) [folder, awaited] = [dirname(folder), basename(folder)];
    const cannotWatch = (error: unknown) => {
      const message = `The daemon is away, and ${folder} cannot be watched (${error}).`;
      this.onDown(new Problem("UNREACHABLE", message, "Start it with `hctl daemon start`."));
    };
    try {
      this.watcher = watch(folder, (_, name) => {
        // The folder's own name tells that it was removed.
        if (!name || name === awaited || name === basename(folder)) this.wait();
      }).on("error", cannotWatch);
    } catch (error) {
      cannotWatch(error);
    }
    // Looked at only now, so that a change from just before the watch is not missed.
    if (folder !== this.state && existsSync(join(folder, awaited))) return this.wait();
    if (recordedSocket(this.state)?.stamp !== this.stamp) this.delaysMs = [...RETRY_DELAYS_MS];
    if (this.delaysMs.length) {
      this.timer = setTimeout(() => {
        this.delaysMs.shift();
        this.connect();
      }, this.delaysMs[0]);
    }
  }
}
