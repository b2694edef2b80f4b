"""The one function that decides what an agent may do. It does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from harnessd.config.rules import Effect
from harnessd.policy.acts import Act, Risk
from harnessd.policy.rules import Author, PolicyRule, rule_that_allows

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
_SERIOUS = {
    Risk.OUTSIDE: "it reaches outside the worktree",
    Risk.DESTRUCTIVE: "it is destructive",
    Risk.PRIVILEGED: "it is privileged",
    Risk.PUBLISHING: "it publishes, or acts on another machine",
}
_HARMLESS = {"read": "it reads in the worktree", "edit": "it edits in the worktree"}


@dataclass(frozen=True)
class Policy:
    """In a run that `is_detached`, nobody is there to ask about small things."""

    rules: Sequence[PolicyRule] = ()
    is_yolo: bool = False
    is_detached: bool = False


@dataclass(frozen=True)
class PolicyDecision:
    """`rule` is what decided on `act`, the gravest of the operation's acts.

    An operation `is_askable` if a person's word can allow it. `allowed_by` holds the rules that would allow it
    from then on, and is None if no rule can.
    """

    effect: Effect
    rule: str
    act: Act
    is_askable: bool = False
    allowed_by: tuple[str, ...] | None = None


def decide(acts: Sequence[Act], policy: Policy) -> PolicyDecision:
    """An operation gets the strictest verdict of any of its acts."""
    verdicts = [_on_act(act, policy) for act in acts]
    worst = max(verdicts, key=_gravity)
    if worst.effect != "ask":
        return worst
    asked = [verdict for verdict in verdicts if verdict.effect == "ask"]
    remedies = [rule_that_allows(verdict.act) for verdict in asked]
    allowed_by = None if None in remedies else tuple(dict.fromkeys(filter(None, remedies)))
    if policy.is_detached and not any(verdict.is_askable for verdict in asked):
        return PolicyDecision("deny", f"{worst.rule}, and the run is detached", worst.act, True, allowed_by)
    return PolicyDecision("ask", worst.rule, worst.act, True, allowed_by)


def restrict_to_reading(acts: Sequence[Act], decision: PolicyDecision) -> PolicyDecision:
    """A read-only phase edits nothing. Nobody is asked on its behalf, since several may run at once."""
    if edit := next((act for act in acts if act.action == "edit"), None):
        return PolicyDecision("deny", "built in: this phase only reads", edit)
    return deny_instead_of_asking(decision, "this phase only reads")


def deny_instead_of_asking(decision: PolicyDecision, why: str) -> PolicyDecision:
    if decision.effect == "ask" or decision.is_askable:
        return PolicyDecision(
            "deny", f"{decision.rule}, and {why}", decision.act, allowed_by=decision.allowed_by
        )
    return decision


def _gravity(verdict: PolicyDecision) -> tuple[int, bool, int, bool]:
    act = verdict.act
    return _STRICTNESS[verdict.effect], verdict.is_askable, list(Risk).index(act.risk), bool(act.remark)


def _on_act(act: Act, policy: Policy) -> PolicyDecision:
    """Here `is_askable` marks a question that is worth stopping even a detached run for."""
    if act.risk == Risk.FORBIDDEN:
        return PolicyDecision("deny", f"built in: {act.remark}", act)
    if covering := [rule for rule in policy.rules if rule.covers(act)]:
        rule = min(covering, key=_precedence)
        return PolicyDecision(rule.effect, str(rule), act, is_askable=rule.effect == "ask")
    mode = "yolo" if policy.is_yolo else "safe"
    if act.risk == Risk.NONE:
        return PolicyDecision(
            "allow", f"{mode}: {act.remark or _HARMLESS.get(act.action, 'it is harmless')}", act
        )
    if act.risk == Risk.UNCLEAR:
        return PolicyDecision("ask", f"{mode}: {act.remark}", act)
    if act.risk.is_serious:
        return PolicyDecision("ask", f"{mode}: {_SERIOUS[act.risk]}", act, is_askable=True)
    if policy.is_yolo:
        return PolicyDecision("allow", "yolo: it is an ordinary operation", act)
    why = "it uses the network" if act.action == "network" else "no rule allows it"
    return PolicyDecision("ask", f"safe: {why}", act)


def _precedence(rule: PolicyRule) -> int:
    """An approval answers an `ask`, but nothing lifts a `deny`."""
    if rule.effect == "deny":
        return 0
    return 1 if rule.author == Author.APPROVAL else 2 if rule.effect == "ask" else 3
