"""An agent's definition and its skills, as a run's contract holds them."""

from collections.abc import Iterable

from msgspec import Struct

from harness_protocol.runs import Used
from harnessd.config.rules import RuleLists
from harnessd.registry.catalog import Catalog, Entry
from harnessd.registry.definitions import AgentFile
from harnessd.registry.host_formats import TOOLS


class FrozenSkill(Struct, kw_only=True):
    """A skill as it was when a run started. Its attachments stay in `folder`, to be read if they are wanted."""

    name: str
    version: str | None
    digest: str
    instructions: str
    folder: str
    attachments: list[str]


class Persona(Struct, kw_only=True):
    """An agent's definition as it was when a run started: its instructions, rules and skills."""

    name: str
    scope: str
    digest: str
    instructions: str
    rules: RuleLists
    memory: list[str]
    max_steps: int | None
    skills: list[FrozenSkill]

    @property
    def folders(self) -> list[str]:
        """The folders outside the checkout that the agent must be able to read."""
        return [skill.folder for skill in self.skills if skill.attachments]


def freeze(catalog: Catalog, entry: Entry, agent: AgentFile, host: str) -> Persona:
    """Freeze a definition for one host. A tool that it lacks becomes a rule that denies it."""
    fields = agent.fields
    skills = [catalog.skill(catalog.require("skill", name)) for name in fields.skills]
    withheld = [tool for tool in TOOLS if tool not in fields.tools]
    return Persona(
        name=agent.name,
        scope=entry.scope,
        digest=agent.digest,
        instructions=agent.instructions_for(host),
        rules=RuleLists(
            allow=fields.permissions.allow,
            ask=fields.permissions.ask,
            deny=[*fields.permissions.deny, *withheld],
        ),
        memory=list(fields.memory),
        max_steps=fields.max_steps,
        skills=[
            FrozenSkill(
                name=skill.name,
                version=skill.version,
                digest=skill.digest,
                instructions=skill.instructions,
                folder=str(skill.file.parent.resolve()),
                attachments=skill.attachments,
            )
            for skill in skills
        ],
    )


def used(personas: Iterable[Persona]) -> list[Used]:
    """The agents and skills among some personas, each once, for the receipt."""
    found = {}
    for persona in personas:
        found["agent", persona.name] = Used(kind="agent", name=persona.name, digest=persona.digest)
        for skill in persona.skills:
            found["skill", skill.name] = Used(
                kind="skill", name=skill.name, digest=skill.digest, version=skill.version
            )
    return list(found.values())
