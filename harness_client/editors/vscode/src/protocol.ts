// The part of protocol/methods.md that the extension uses.

export interface Location {
  path: string;
  line: number;
  message: string;
}

export interface Evidence {
  check: string;
  status: string;
  reason: string | null;
  flaky: boolean;
  locations?: Location[];
}

export interface Approval {
  id: string;
  kind: string;
  status: string;
  subject: string | null;
  request: { action: string; subject: string; rule: string; folder: string; allowed_by: string[] } | null;
  findings: { summary: string; tests: string[]; paths: string[]; diff: string | null }[];
}

export interface Question {
  id: string;
  question: string;
  options: { label: string; consequence: string }[];
  recommended: string;
  reason: string;
}

export interface Run {
  id: string;
  task: string;
  title: string;
  summary: string | null;
  files: string[];
  shown: boolean | null;
  shown_by: string[];
  not_shown: string[];
  concerns: { kind: string; path: string | null; line: number | null; text: string }[];
  state: string;
  outcome: string;
  reason: string | null;
  hint: string | null;
  worktree: string | null;
  cursor: number;
  evidence: Evidence[];
  production: Evidence[];
  approvals: Approval[];
  questions: Question[];
  caveats: string[];
  target: string | null;
  hold: string | null;
  landing: string | null;
  behind: number;
  conflicts: string[];
}

export interface DiffComment {
  base: string;
  tree: string;
  row: number;
  last_row: number;
  text: string;
}

interface Detached {
  env: Record<string, string>;
  detach: boolean;
}

export interface Draft {
  remote: string;
  remote_url: string;
  repository: string;
  base: string;
  branch: string;
  tree: string;
  title: string;
  body: string;
  warnings?: string[];
}

export type Scope = "once" | "run" | "always";

interface Decision {
  run: string;
  id: string;
  env: Record<string, string>;
}

/** By method: its params, and its result. */
export interface Edit {
  start: number;
  end: number;
  lines: string[];
  prefix: string;
}

export interface BufferRequest {
  id: number;
  kind: string;
  version: number;
  edits: Edit[];
}

export interface BufferReply {
  id: number;
  lines?: string[];
  version?: number;
  is_modified?: boolean;
  is_applied?: boolean;
  problem?: string;
}

export interface Pane {
  path: string;
  action: string;
  warning: string | null;
}

interface OnDocument {
  path: string;
  env: Record<string, string>;
}

export interface Calls {
  hello: [{ protocol: 1; client: string }, { capabilities: string[] }];
  "request.cancel": [{ id: number }, unknown];
  "run.list": [{ cwd: string; limit: number }, { runs: Run[] }];
  "run.inbox": [{ cwd: string }, { items: { run: string; state: string }[] }];
  "run.show": [{ run: string }, Run];
  "run.diff": [{ run: string }, { base: string; tree: string; files: unknown[]; patch: string | null }];
  "run.start": [Detached & { cwd: string; task: string; land: boolean }, { run: Run | null }];
  "run.merge": [Detached & { run: string; resolve: boolean }, Run];
  "run.revise": [Detached & { run: string; comments: DiffComment[] }, Run];
  "run.approve": [Decision & { scope: Scope }, Run];
  "run.reject": [Decision & { reason: string }, Run];
  "run.answer": [{ run: string; answers: Record<string, string> }, Run];
  "spec.show": [{ run: string; name: "pull-request" }, { artifact: { data: Draft } }];
  "doc.reply": [BufferReply, unknown];
  "doc.send": [OnDocument, { outcome: { warnings: string[] } | null }];
  "doc.route": [OnDocument, Pane];
  "doc.sync": [{ columns: string[]; env: Record<string, string> }, { panes: Pane[] }];
  "memory.add": [{ cwd: string; text: string; about: string }, { id: string; about: string }];
}

/** By method: its params, and its items. */
export interface Streams {
  "events.subscribe": [{ cwd: string; last: number }, unknown];
  "doc.attach": [{ path: string }, BufferRequest];
  "run.logs": [{ run: string; follow: boolean; after: string }, { log: string; text: string; cursor: string }];
}

export class Problem extends Error {
  constructor(
    readonly code: string,
    message: string,
    readonly hint: string,
  ) {
    super(message);
  }

  static away(message: string): Problem {
    return new Problem("DISCONNECTED", message, "Start it with `hctl daemon start`.");
  }

  static from(error: unknown): Problem {
    return error instanceof Problem ? error : new Problem("INTERNAL", String(error), "");
  }

  get isAway(): boolean {
    return this.code === "DISCONNECTED" || this.code === "SHUTTING_DOWN";
  }
}
