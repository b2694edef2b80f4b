// The text of an approval: all that a person says yes to.
import type { Approval, Draft, Run } from "./protocol";
import { line, visible } from "./text";

const field = (name: string, value: string) => `${name.padEnd(10)} ${value.replaceAll("\n", "\\n")}`;
const fields = (name: string, values: string[]) => values.map((value) => field(name, value));
/** Indented, so that no line of an agent's can pass for one of ours. */
const quoted = (body: string) => `  | ${body.replace(/\n$/, "").replaceAll("\n", "\n  | ")}`;

/** `draft` is the pull request, for a publication. */
export function describe(run: Run, approval: Approval, draft?: Draft): string {
  const { id, kind, subject, request, findings } = approval;
  const parts = [field("Approval", `${id} (${kind})`), field("Run", `${run.id}  ${line(run.task, 60)}`)];
  if (subject) parts.push(field("Subject", subject));
  if (request) {
    parts.push(field("Action", request.action), field("Folder", request.folder));
    if (request.rule) parts.push(field("Asked by", request.rule));
    parts.push(...fields("As a rule", request.allowed_by), "", quoted(request.subject));
  }
  if (draft) {
    parts.push(field("Push", `${draft.branch}, on ${draft.remote} (${draft.remote_url})`), field("Tree", draft.tree));
    parts.push(field("Into", `${draft.base}, in ${draft.repository}`), field("Title", draft.title));
    parts.push(...fields("Warning", draft.warnings ?? []), "", quoted(draft.body));
  }
  for (const { summary, tests, paths, diff } of findings) {
    parts.push("", field("Finding", summary), ...fields("Test", tests), ...fields("File", paths));
    if (diff) parts.push("", diff.replace(/\n$/, ""));
  }
  if (findings.length && run.caveats.length) parts.push("", ...fields("Caveat", run.caveats));
  return `${visible(parts.join("\n"))}\n`;
}
