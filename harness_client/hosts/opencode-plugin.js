// Installed by `hctl setup`, and taken out by `hctl setup --remove`. It hands OpenCode's events to `hctl hook`.
import { spawnSync } from "node:child_process"
import { readFileSync } from "node:fs"
import { resolve } from "node:path"

const [PROGRAM, ...ARGUMENTS] = __COMMAND__
const IS_RUN = process.argv.slice(2).includes("run")
const TIMEOUT_MS = 2500
const CAPTURED_TOOLS = /^(bash|edit|write|multiedit|apply_patch|webfetch|skill|question|task)$/

export const Harnessd = async ({ client, directory, worktree }) => {
  const sessions = new Map()
  const commands = new Map()
  const reportedParts = new Set()

  // Synchronous, since `opencode run` exits without waiting for an event's handler.
  const report = (session_id, hook_event_name, facts) => {
    const starter = { is_run: IS_RUN, session_permission: sessions.get(session_id)?.permission }
    const input = JSON.stringify({ session_id, hook_event_name, cwd: directory, ...starter, ...facts })
    const { stdout } = spawnSync(PROGRAM, ARGUMENTS, { input, timeout: TIMEOUT_MS, encoding: "utf8" })
    return JSON.parse(stdout || "{}")
  }
  const contextOf = (...event) => report(...event).hookSpecificOutput?.additionalContext ?? ""

  // A fault of ours must never reach the user's agent.
  const guarded = (hook) => async (input, output) => {
    try {
      await hook(input, output)
    } catch {}
  }

  const meet = async (id) => {
    const { data } = await client.session.get({ path: { id } })
    if (data?.parentID) return null
    const earlier = await client.session.messages({ path: { id }, query: { limit: 1 } })
    const briefing = contextOf(id, "SessionStart", { source: earlier.data?.length ? "resume" : "startup" })
    return { briefing, permission: data?.permission }
  }

  // A refusal, an approved plan and the report of a subagent in the background show only as parts.
  const reportDecisionIn = (id, part) => {
    const plan = part.synthetic && /^The plan at (.+) has been approved/.exec(part.text)
    const isReport = part.synthetic && /^<task id=.*\n[^]*<task_result>/.test(part.text)
    const isRefusal = part.state?.status === "error" && /The user rejected permission/.test(part.state.error)
    if (!(plan || isReport || isRefusal) || reportedParts.has(part.id)) return
    reportedParts.add(part.id)
    if (isRefusal) return report(id, "PostToolUseFailure", { tool_name: part.tool, error: part.state.error })
    if (isReport) return report(id, "PostToolUse", { tool_name: "task", tool_response: part.text })
    const tool_response = { plan: readFileSync(resolve(worktree, plan[1]), "utf8") }
    report(id, "PostToolUse", { tool_name: "ExitPlanMode", tool_response })
  }

  return {
    "command.execute.before": guarded(async ({ sessionID, command, arguments: words }) => {
      commands.set(sessionID, `/${command} ${words}`)
    }),

    "chat.message": guarded(async ({ sessionID }, { message, parts }) => {
      const command = commands.get(sessionID)
      commands.delete(sessionID)
      if (!sessions.has(sessionID)) sessions.set(sessionID, await meet(sessionID))
      const session = sessions.get(sessionID)
      if (!session) return
      const written = parts.filter((part) => part.type === "text" && !part.synthetic)
      // A command's parts hold its template. What was typed is noted on them, for an import to find.
      for (const part of command ? written : []) {
        part.metadata = { ...part.metadata, harnessdTyped: part === written[0] ? command : "" }
      }
      const prompt = command ?? written.map((part) => part.text).join("\n")
      const text = session.briefing + contextOf(sessionID, "UserPromptSubmit", { prompt })
      Object.assign(session, { briefing: "", answer: "" })
      const id = `${parts.at(-1).id}h`
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", synthetic: true, text })
    }),

    // After a compaction, the briefing goes with each request until there is a prompt to carry it.
    "experimental.chat.system.transform": guarded(async ({ sessionID }, { system }) => {
      const briefing = sessions.get(sessionID)?.briefing
      if (briefing) system.push(briefing)
    }),

    "tool.execute.after": guarded(async ({ sessionID, tool, args }, result) => {
      if (!sessions.get(sessionID) || !CAPTURED_TOOLS.test(tool)) return
      const tool_response = tool === "question" ? result?.metadata : result?.output
      report(sessionID, "PostToolUse", { tool_name: tool, tool_input: args, tool_response })
    }),

    event: guarded(async ({ event: { type, properties } }) => {
      const id = properties.sessionID ?? properties.part?.sessionID ?? properties.info?.id
      const session = sessions.get(id)
      if (!session) return
      if (type === "message.part.updated") {
        const { part } = properties
        if (part.type === "text" && part.time?.end && !part.synthetic) session.answer = part.text
        reportDecisionIn(id, part)
      } else if (type === "session.updated") {
        session.title = properties.info?.title
      } else if (type === "session.compacted") {
        if (session.answer) report(id, "PostCompact", { compact_summary: session.answer })
        Object.assign(session, { answer: "", briefing: contextOf(id, "SessionStart", { source: "compact" }) })
      } else if (type === "session.idle" && session.answer) {
        const { reason } = report(id, "Stop", { last_assistant_message: session.answer, session_title: session.title })
        session.answer = ""
        const parts = [{ type: "text", synthetic: true, text: reason }]
        if (reason) await client.session.promptAsync({ path: { id }, body: { parts } })
      }
    }),
  }
}
