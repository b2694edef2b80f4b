"""An agent program, as far as its hooks go."""

import json


class Hooks:
    """Plays a host: it sends payloads in the shape that the real ones do."""

    def __init__(self, world):
        self._world = world

    def send(self, event, session="s1", host="claude", cwd=None, flags=(), env=None, **facts):
        payload = {
            "session_id": session,
            "cwd": str(cwd or self._world.repo),
            "hook_event_name": event,
            **facts,
        }
        return json.loads(self.raw(json.dumps(payload), host, *flags, env=env) or "{}")

    def raw(self, text, *arguments, env=None):
        hook = self._world.spawn("hook", *arguments, stdin=-1, cwd="/", env=env)
        out, err = hook.communicate(text)
        assert (hook.returncode, err) == (0, "")
        return out

    def start(self, source="startup", **where):
        return _context(self.send("SessionStart", source=source, **where))

    def prompt(self, text, **where):
        return _context(self.send("UserPromptSubmit", prompt=text, **where))

    def answer(self, text, **where):
        return self.send("Stop", last_assistant_message=text, **where)

    def ran(self, command, output, **where):
        self.send(
            "PostToolUse",
            tool_name="Bash",
            tool_input={"command": command},
            tool_response={"stdout": output},
            **where,
        )

    def texts(self, thread="claude:s1"):
        found = self._world.json("thread", "show", thread, status=None)
        return [message["text"] for message in found.get("messages", [])]


def _context(reply):
    return reply.get("hookSpecificOutput", {}).get("additionalContext", "")
