"""Decides whether an operation is allowed, denied or put to the user. It does no I/O.

`decide` judges each act of the operation alone, and the strictest verdict stands for the whole, so that
`ls && git push` is treated as a push. An act is judged by the first of these that applies:

1. A forbidden act is denied.
2. A rule that covers it decides. `deny` beats an approval, which beats `ask`, which beats `allow`.
3. In a sandbox, it is allowed unless it crosses the wall or publishes. Outside one, its risk and the run's mode decide.

Nobody watches a detached run. So a question becomes a denial there, and the agent goes on another way. Only an `ask`
rule, or a serious act outside a sandbox, is worth making such a run wait for its user.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harnessd.config.rules import Effect
from harnessd.policy.acts import Act, Operation, Risk
from harnessd.policy.rules import Author, PolicyRule, rule_that_allows
from harnessd.policy.wall import Wall

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
_WHY_SERIOUS = {
    Risk.OUTSIDE: "it reaches outside the worktree",
    Risk.DESTRUCTIVE: "it is destructive",
    Risk.PRIVILEGED: "it is privileged",
    Risk.PUBLISHING: "it publishes, or acts on another machine",
}
_WHY_HARMLESS = {"read": "it reads in the worktree", "edit": "it edits in the worktree"}


@dataclass(frozen=True)
class Policy:
    """Everything but the operation that a decision depends on."""

    rules: Sequence[PolicyRule] = ()
    is_yolo: bool = False
    is_detached: bool = False
    wall: Wall | None = None  # None under the `process` runtime


@dataclass(frozen=True)
class PolicyDecision:
    """The verdict on an operation, and the reason for it."""

    effect: Effect
    # The rule or the mode that decided, in words for the user.
    rule: str
    # The act that the verdict is about: the gravest of the operation's.
    act: Act
    # Whether a person's approval can allow the operation.
    is_askable: bool = False
    # The rules that would allow it from then on, or None if no rule can.
    allowed_by: tuple[str, ...] | None = None


def decide(acts: Sequence[Act], policy: Policy) -> PolicyDecision:
    """Decide on an operation, which gets the strictest verdict of any of its acts."""
    verdicts = [_decide_on_act(act, policy) for act in acts]
    worst = max(verdicts, key=_severity)
    if worst.effect != "ask":
        return worst
    questions = [verdict for verdict in verdicts if verdict.effect == "ask"]
    allowed_by = _rules_that_allow([question.act for question in questions], policy.wall)
    if policy.is_detached and not any(question.is_askable for question in questions):
        reason = f"{worst.rule}, and the run is detached"
        return PolicyDecision("deny", reason, worst.act, is_askable=True, allowed_by=allowed_by)
    return PolicyDecision("ask", worst.rule, worst.act, is_askable=True, allowed_by=allowed_by)


def decide_for_reader(operation: Operation, acts: Sequence[Act], policy: Policy) -> PolicyDecision:
    """Decide for a read-only phase, which may edit nothing. In a sandbox its commands are free, since none can last.

    Nobody is asked on such a phase's behalf, since several may run at once.
    """
    is_free = policy.wall is not None and operation.action == "shell"
    for act in acts:
        if act.action == "edit" and not is_free:
            return PolicyDecision("deny", "built in: this phase only reads", act)
    return deny_instead_of_asking(decide(acts, policy), "this phase only reads")


def deny_instead_of_asking(decision: PolicyDecision, why: str) -> PolicyDecision:
    """Turn whatever a person could approve into a plain denial. `why` says why nobody is asked."""
    if decision.effect == "ask" or decision.is_askable:
        reason = f"{decision.rule}, and {why}"
        return PolicyDecision("deny", reason, decision.act, allowed_by=decision.allowed_by)
    return decision


def _decide_on_act(act: Act, policy: Policy) -> PolicyDecision:
    """Judge one act. Here `is_askable` marks a question for which even a detached run waits."""
    # A sandbox keeps the user's git directory safe, but not every one protects the checkout's link to its own.
    if act.risk == Risk.FORBIDDEN and (policy.wall is None or act.subject.lower().split("/")[0] == ".git"):
        return PolicyDecision("deny", f"built in: {act.remark}", act)
    covering = [rule for rule in policy.rules if rule.covers(act)]
    if covering:
        rule = min(covering, key=_precedence)
        return PolicyDecision(rule.effect, str(rule), act, is_askable=rule.effect == "ask")
    if policy.wall is None:
        return _decide_by_mode(act, policy)
    why = policy.wall.why_to_ask(act)
    if why:
        return PolicyDecision("ask", f"sandbox: {why}", act)
    return PolicyDecision("allow", "sandbox: it stays inside", act)


def _decide_by_mode(act: Act, policy: Policy) -> PolicyDecision:
    """Judge an act that no rule covers, and no sandbox confines."""
    mode = "yolo" if policy.is_yolo else "safe"
    if act.risk == Risk.NONE:
        why = act.remark or _WHY_HARMLESS.get(act.action, "it is harmless")
        return PolicyDecision("allow", f"{mode}: {why}", act)
    if act.risk == Risk.UNCLEAR:
        return PolicyDecision("ask", f"{mode}: {act.remark}", act)
    if act.risk.is_serious:
        return PolicyDecision("ask", f"{mode}: {_WHY_SERIOUS[act.risk]}", act, is_askable=True)
    if policy.is_yolo:
        return PolicyDecision("allow", "yolo: it is an ordinary operation", act)
    if act.action == "network":
        return PolicyDecision("ask", "safe: it uses the network", act)
    return PolicyDecision("ask", "safe: no rule allows it", act)


def _rules_that_allow(acts: Sequence[Act], wall: Wall | None) -> tuple[str, ...] | None:
    """Return the rules that together allow these acts, or None if no rule can allow one of them."""
    rules: list[str] = []
    for act in acts:
        if wall and wall.is_beyond(act) and not act.risk.is_serious:
            # The answer is about the host, whichever command wants it next.
            rule = rule_that_allows(replace(act, words=()))
        else:
            rule = rule_that_allows(act)
        if rule is None:
            return None
        rules.append(rule)
    return tuple(dict.fromkeys(rules))


def _severity(verdict: PolicyDecision) -> tuple[int, bool, int, bool]:
    """Rank a verdict: by strictness first, and among equals by how much it tells the user."""
    act = verdict.act
    return _STRICTNESS[verdict.effect], verdict.is_askable, list(Risk).index(act.risk), bool(act.remark)


def _precedence(rule: PolicyRule) -> int:
    """Rank a rule; the lowest wins. An approval answers an `ask`, but nothing lifts a `deny`."""
    if rule.effect == "deny":
        return 0
    if rule.author == Author.APPROVAL:
        return 1
    if rule.effect == "ask":
        return 2
    return 3
