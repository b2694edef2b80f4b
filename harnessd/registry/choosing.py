"""Decides who takes each phase of a run, and says why. Hosts, command agents and definitions share one namespace."""

from dataclasses import dataclass

from msgspec import structs

from harness_protocol import registry as wire
from harnessd.config import profiles, toml_file
from harnessd.config.project import BUILT_IN_AGENTS, FILE_NAME, AgentDefinition, ProjectConfig
from harnessd.registry import personas
from harnessd.registry.catalog import Catalog
from harnessd.registry.personas import Persona

_USERS_FILE = "config.toml"


@dataclass(frozen=True)
class NamedAgent:
    """The agent that settings name for a phase, and why.

    `named_in` is the file to point at if that agent turns out not to exist.
    """

    agent: str
    model: str | None
    reason: str
    named_in: str


@dataclass(frozen=True)
class ResolvedAgent:
    """An agent that is ready to take turns: the program that runs it, and its definition if it has one."""

    name: str
    program: AgentDefinition
    persona: Persona | None = None


def all_profiles(catalog: Catalog, config: ProjectConfig, chosen: str | None = None) -> wire.Profiles:
    """Every profile, and which is active. Where both files name a phase of one profile, the project's holds."""
    choices = {}
    for source, tables in ((_USERS_FILE, catalog.settings.profiles), (FILE_NAME, config.profiles)):
        for name, phases in tables.items():
            for phase, choice in phases.items():
                choices[name.lower(), phase.lower()] = wire.Casting(
                    profile=name.lower(),
                    phase=phase.lower(),
                    agent=choice.agent,
                    model=choice.model,
                    source=source,
                )
    active = (chosen or config.profile or catalog.settings.profile or profiles.DEFAULT).strip().lower()
    known = sorted({profiles.DEFAULT, *(name for name, _ in choices)})
    if active not in known:
        if chosen:
            named_in = "--profile"
        elif config.profile:
            named_in = FILE_NAME
        else:
            named_in = _USERS_FILE
        raise toml_file.invalid(
            named_in, "profile", f"cannot be {active!r}", toml_file.did_you_mean(active, known)
        )
    return wire.Profiles(active=active, castings=list(choices.values()))


def for_phase(known: wire.Profiles, config: ProjectConfig, phase: str, first_phase: str) -> NamedAgent:
    """Choose a phase's agent by the active profile. A phase that it leaves out stays with the first one's."""
    by_phase = {choice.phase: choice for choice in known.castings if choice.profile == known.active}
    named = NamedAgent(
        config.agent,
        None,
        f"{config.agent} is the project's `agent`, and no profile names another",
        FILE_NAME,
    )
    # A lens, as in code-review/security, goes with its review.
    for name in dict.fromkeys([first_phase.lower(), phase.lower().partition("/")[0]]):
        choice = by_phase.get(name)
        if choice:
            reason = f"the profile {choice.profile}, in {choice.source}, names it for {name}"
            if name != phase.lower():
                reason += f", and nothing for {phase}"
            named = NamedAgent(
                choice.agent or named.agent,
                choice.model,
                reason,
                choice.source if choice.agent else named.named_in,
            )
    return named


def find_agent(
    catalog: Catalog, config: ProjectConfig, wanted: str, named_in: str, key: str = "agent"
) -> ResolvedAgent:
    """Find an agent by name: a host, a command agent or a definition.

    A definition that names no host runs on the project's usual agent. `named_in` and `key` are for the error.
    """
    own = {name.lower() for name in config.agents}
    programs = {name: agent for name, agent in BUILT_IN_AGENTS.items() if name not in own} | config.agents
    by_folded_name = {name.lower(): name for name in programs}
    name = wanted if wanted in programs else by_folded_name.get(wanted.strip().lower())
    if name:
        return ResolvedAgent(name, programs[name])
    entries = catalog.entries("agent")
    entry = entries.get(wanted.strip().lower())
    if entry is None:
        fix = toml_file.did_you_mean(wanted, [*programs, *entries])
        fix += f" Or define it in harness.toml, as [agents.{wanted}], or with `hctl agent add`."
        raise toml_file.invalid(named_in, key, f"is {wanted!r}, which is not a known agent", fix)
    agent = catalog.agent(entry)
    if agent.fields.mode == "subagent":
        raise toml_file.invalid(
            named_in, key, f"is {wanted!r}, which is only a subagent", "Set its `mode` to all."
        )
    host = agent.fields.host or config.agent.strip().lower()
    program = programs[by_folded_name.get(host, by_folded_name["claude"])]
    model = agent.model_for(program.host) or agent.fields.model or program.model
    return ResolvedAgent(
        agent.name,
        structs.replace(program, model=model),
        personas.freeze(catalog, entry, agent, program.host),
    )
