import json

import pytest

TEMPLATE = """---
agent_doc_format: template
---

Some prose.

<!-- agent:status -->
idle
<!-- /agent:status -->

<!-- agent:exchange -->
<!-- agent:boundary:0000aaaa -->
<!-- /agent:exchange -->

<!-- agent:backlog -->
- [ ] [#one] Fix the value
<!-- /agent:backlog -->
"""


class Session:
    """A committed document, and its user."""

    def __init__(self, world, name="notes.md"):
        self.world, self.name, self.path = world, name, world.repo / name
        world.commit({name: TEMPLATE})

    @property
    def text(self):
        return self.path.read_text()

    @property
    def committed(self):
        return self.world.git("show", f"HEAD:{self.name}") + "\n"

    def replace(self, old, new):
        assert old in self.text
        self.path.write_text(self.text.replace(old, new))

    def ask(self, prompt):
        self.replace("<!-- /agent:exchange -->", f"{prompt}\n<!-- /agent:exchange -->")

    def preflight(self):
        return json.loads(self.world.hctl("doc", "preflight", self.name).stdout)

    def finalize(self, response, *flags, status=0):
        (self.world.scratch / "response").write_text(response)
        with open(self.world.scratch / "response") as given:
            return self.world.json("doc", "finalize", self.name, *flags, stdin=given, status=status)

    def in_order(self, *texts):
        text, place = self.text, 0
        for each in texts:
            assert each in text[place:], f"{each!r} does not follow in:\n{text}"
            place = text.index(each, place) + len(each)


@pytest.fixture
def session(world):
    world.settings("")
    return Session(world)


@pytest.fixture
def another(world):
    return lambda name: Session(world, name)
