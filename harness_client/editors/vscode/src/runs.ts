// What there is to say of a run.
import type { Approval, Evidence, Location, Run } from "./protocol";

const STATES: Record<string, string> = {
  AWAITING_HUMAN_APPROVAL: "needs approval",
  AWAITING_AUTHORIZATION: "needs authorization",
  READY_FOR_QA: "ready for QA",
};

const LANDING: Record<string, string> = { queued: "landing", waiting: "waits to land", stopped: "not landed" };

/** Why a run is not simply what its state says, if it is not. */
function remarkOn(run: Run): string {
  if (run.hold && run.outcome === "waiting") return "held";
  if (run.landing === "updating" && run.outcome === "working") return "updating to land";
  if (run.state !== "READY_FOR_QA") return "";
  if (run.outcome === "unproved") return "stale";
  if (run.conflicts.length && run.landing !== "queued") return "in conflict";
  return LANDING[run.landing ?? ""] ?? (run.behind ? `${run.behind} behind` : "");
}

export function stateOf(run: Run): string {
  const state = STATES[run.state] ?? run.state.toLowerCase().replaceAll("_", " ");
  const remark = remarkOn(run);
  return remark ? `${state} (${remark})` : state;
}

export function pending(run: Run): Approval | undefined {
  return run.approvals.find((approval) => approval.status === "pending");
}

export function needsAPerson(run: Run): boolean {
  return run.outcome === "waiting" || pending(run) !== undefined;
}

export function isClosed(run: Run): boolean {
  return run.state === "COMPLETE" || run.state === "CANCELLED";
}

export function checksOf(run: Run): Evidence[] {
  return [...run.evidence, ...run.production];
}

export function locationsOf(check: Evidence): Location[] {
  return (check.status === "failed" && check.locations) || [];
}

export function titleOf(approval: Approval): string {
  const { request, subject, findings, kind } = approval;
  return request ? `${request.action}: ${request.subject}` : (subject ?? findings[0]?.summary ?? kind);
}

/** Those that need a person first, and otherwise as they came. */
export function ordered(runs: Run[]): Run[] {
  return [...runs.filter(needsAPerson), ...runs.filter((run) => !needsAPerson(run))];
}

/** A failure counts only while it is the latest run, or it would be shown for ever. */
export function summary(runs: Run[]): string {
  const words = runs.map((run, index): string => {
    if (needsAPerson(run)) return "waiting";
    if (run.outcome === "working") return "working";
    if (run.state === "READY_FOR_QA") return run.outcome === "proved" ? "ready" : "stale";
    return run.state === "FAILED" && index === 0 ? "failed" : "";
  });
  const parts = ["waiting", "working", "ready", "stale", "failed"]
    .filter((word) => words.includes(word))
    .map((word) => `${words.filter((each) => each === word).length} ${word}`);
  return parts.join(", ") || "idle";
}
