// One JSON-RPC connection to the daemon. It knows nothing of the editor.
import { createConnection, type Socket as Pipe } from "node:net";
import { type Calls, Problem, type Streams } from "./protocol";

const MAX_FRAME_BYTES = 16 * 1024 * 1024;
const MAX_OPEN_REQUESTS = 128;
const CALL_TIMEOUT_MS = 60_000;

interface Frame {
  id?: number | null;
  method?: string;
  params?: { id: number; item: unknown };
  result?: unknown;
  error?: { message: string; data?: { code?: string; hint?: string } };
}

interface Request {
  resolve(result: unknown): void;
  reject(problem: Problem): void;
  onItem?(item: unknown): void;
  timer?: NodeJS.Timeout;
}

export interface Stream {
  /** Settles when the stream ends. Cancelling it counts as an ordinary end. */
  done: Promise<unknown>;
  cancel(): void;
}

export class Socket {
  private readonly pipe: Pipe;
  private readonly requests = new Map<number, Request>();
  private lastId = 0;
  private parts: Buffer[] = [];
  private partsBytes = 0;
  private refusal?: Problem;
  private closed?: Problem;

  /** Requests may be made at once. `onClose` is called once, also if the connection is never made. */
  constructor(
    path: string,
    private readonly onClose: (problem: Problem) => void,
  ) {
    this.pipe = createConnection({ path });
    this.pipe.on("data", (chunk) => this.receive(chunk));
    this.pipe.on("error", () => this.close(this.refusal));
    this.pipe.on("close", () => this.close(this.refusal));
  }

  call<M extends keyof Calls>(method: M, params: Calls[M][0], timeoutMs = CALL_TIMEOUT_MS): Promise<Calls[M][1]> {
    return new Promise<unknown>((resolve, reject) => {
      const timer = setTimeout(() => {
        const hint = "It may still have been done. If this goes on, run `hctl doctor`.";
        this.take(id)?.reject(new Problem("DEADLINE", `The daemon has not answered ${method}.`, hint));
      }, timeoutMs);
      const id = this.send(method, params, { resolve, reject, timer });
    }) as Promise<Calls[M][1]>;
  }

  stream<M extends keyof Streams>(method: M, params: Streams[M][0], onItem: (item: Streams[M][1]) => void): Stream {
    let id = 0;
    const done = new Promise((resolve, reject) => {
      id = this.send(method, params, { resolve, reject, onItem });
    });
    const cancel = () => {
      const request = this.take(id);
      request?.resolve(undefined);
      // It fails only if the stream is over anyway.
      if (request) this.call("request.cancel", { id }).catch(() => undefined);
    };
    return { done, cancel };
  }

  close(problem = Problem.away("The daemon is not running.")): void {
    if (this.closed) return;
    this.closed = problem;
    this.pipe.destroy();
    this.onClose(problem);
    for (const id of [...this.requests.keys()]) this.take(id)?.reject(problem);
  }

  private send(method: string, params: object, request: Request): number {
    const id = ++this.lastId;
    const line = JSON.stringify({ jsonrpc: "2.0", id, method, params });
    let problem = this.closed;
    if (Buffer.byteLength(line) > MAX_FRAME_BYTES) {
      problem = new Problem("TOO_LARGE", "The request is over 16 MiB.", "Send less.");
    } else if (this.requests.size >= MAX_OPEN_REQUESTS) {
      problem = new Problem("BUSY", "Too many requests await the daemon.", "Try again in a moment.");
    }
    this.requests.set(id, request);
    if (problem) this.take(id)?.reject(problem);
    else this.pipe.write(`${line}\n`);
    return id;
  }

  private take(id: number): Request | undefined {
    const request = this.requests.get(id);
    this.requests.delete(id);
    clearTimeout(request?.timer);
    return request;
  }

  private receive(chunk: Buffer): void {
    for (let start = 0; start < chunk.length && !this.closed; ) {
      const end = chunk.indexOf("\n", start);
      const part = chunk.subarray(start, end < 0 ? undefined : end);
      this.parts.push(part);
      this.partsBytes += part.length;
      if (this.partsBytes > MAX_FRAME_BYTES) {
        return this.close(new Problem("TOO_LARGE", "The daemon sent a frame of over 16 MiB.", "Run `hctl doctor`."));
      }
      if (end < 0) return;
      const line = Buffer.concat(this.parts).toString();
      [this.parts, this.partsBytes, start] = [[], 0, end + 1];
      if (line.trim()) this.dispatch(line);
    }
  }

  private dispatch(line: string): void {
    let frame: Frame;
    try {
      frame = Object(JSON.parse(line));
    } catch {
      return this.close(new Problem("PARSE_ERROR", "The daemon sent something that is not JSON.", "Run `hctl doctor`."));
    }
    const { id, method, params, error } = frame;
    const problem = error && new Problem(error.data?.code ?? "INTERNAL", error.message, error.data?.hint ?? "");
    if (method) {
      if (method === "item" && params) this.requests.get(params.id)?.onItem?.(params.item);
    } else if (typeof id !== "number") this.refusal = problem;
    else if (problem) this.take(id)?.reject(problem);
    else this.take(id)?.resolve(frame.result);
  }
}
