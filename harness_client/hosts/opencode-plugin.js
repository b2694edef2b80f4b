// Installed by `hctl setup`, and taken out by `hctl setup --remove`. It hands OpenCode's events to `hctl hook`.
import { spawnSync } from "node:child_process"

const [PROGRAM, ...ARGUMENTS] = __COMMAND__
const TIMEOUT_MS = 2500

export const Harnessd = async ({ client, directory }) => {
  const sessions = new Map()

  // Synchronous, since `opencode run` exits without waiting for an event's handler.
  const report = (session_id, hook_event_name, facts) => {
    const input = JSON.stringify({ session_id, hook_event_name, cwd: directory, ...facts })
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
    return { briefing: contextOf(id, "SessionStart", { source: earlier.data?.length ? "resume" : "startup" }) }
  }

  return {
    "chat.message": guarded(async ({ sessionID }, { message, parts }) => {
      if (!sessions.has(sessionID)) sessions.set(sessionID, await meet(sessionID))
      const session = sessions.get(sessionID)
      if (!session) return
      const prompt = parts.filter((part) => part.type === "text" && !part.synthetic).map((part) => part.text)
      const text = session.briefing + contextOf(sessionID, "UserPromptSubmit", { prompt: prompt.join("\n") })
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
      if (!sessions.get(sessionID) || !/^(bash|edit|write|multiedit|apply_patch|webfetch|skill)$/.test(tool)) return
      report(sessionID, "PostToolUse", { tool_name: tool, tool_input: args, tool_response: result?.output })
    }),

    event: guarded(async ({ event: { type, properties } }) => {
      const id = properties.sessionID ?? properties.part?.sessionID
      const session = sessions.get(id)
      if (!session) return
      if (type === "message.part.updated" && properties.part.type === "text" && properties.part.time?.end) {
        session.answer = properties.part.text
      } else if (type === "session.compacted") {
        Object.assign(session, { answer: "", briefing: contextOf(id, "SessionStart", { source: "compact" }) })
      } else if (type === "session.idle" && session.answer) {
        const { reason } = report(id, "Stop", { last_assistant_message: session.answer })
        session.answer = ""
        const parts = [{ type: "text", synthetic: true, text: reason }]
        if (reason) await client.session.promptAsync({ path: { id }, body: { parts } })
      }
    }),
  }
}
