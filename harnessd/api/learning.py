"""Handlers of memory.rules, memory.conflicts and memory.settle."""

from functools import partial

from harness_protocol import learning as wire
from harness_protocol.memories import ForgetMemory, ForgottenMemory
from harnessd.api.context import Context
from harnessd.memory import conflicts, learned_rules, memories
from harnessd.memory.anchors import WorkTree
from harnessd.memory.conflicts import Conflict
from harnessd.memory.knowledge import Knowledge, KnowledgeSource
from harnessd.memory.statements.learning import Rule
from harnessd.projects import project_records
from harnessd.store.transaction import Reader, Transaction

_MAX_LISTED_RULES = 500
_MAX_LISTED_EVIDENCE = 10
_MAX_LISTED_CONFLICTS = 200


async def list_rules(context: Context, call: wire.ListLearnedRules) -> wire.LearnedRules:
    return wire.LearnedRules(
        rules=await context.read_with_files(lambda db: describe_rules(open_knowledge(context, db)))
    )


async def list_conflicts(context: Context, call: wire.ListConflicts) -> wire.Conflicts:
    found = await context.read_with_files(partial(_find_conflicts, context))
    return wire.Conflicts(conflicts=describe_conflicts(found))


async def settle(context: Context, call: wire.SettleConflicts) -> wire.Settled:
    project_key = context.place.project
    found = await context.read_with_files(partial(_find_conflicts, context))
    message_ids = {conflict.later.id for conflict in found if conflict.later.kind == "message"}

    def settle_conflicts(db: Transaction) -> wire.Settled:
        kept = [
            name if name in message_ids else memories.id_of(db, memories.find(db, project_key, name))
            for name in call.keep
        ]
        return conflicts.settle(db, project_key, found, kept)

    return await context.write_once(call, wire.Settled, settle_conflicts)


async def drop_if_a_rule(context: Context, call: ForgetMemory) -> ForgottenMemory | None:
    """Drop the rule that has this id, or whose id alone begins so. None if there is none, or a memory is meant."""
    project_key = context.place.project

    def find_rule(db: Reader) -> Rule | None:
        if memories.is_named(db, project_key, call.id):
            return None
        rules = [
            rule for rule in open_knowledge(context, db).lessons.rules if rule.id.startswith(call.id.lower())
        ]
        return rules[0] if len(rules) == 1 else None

    rule = await context.read_with_files(find_rule)
    if rule is None:
        return None

    def drop_rule(db: Transaction) -> ForgottenMemory:
        learned_rules.drop(db, project_records.find_id(db, project_key), rule)
        return ForgottenMemory(id=rule.id, origin_thread=rule.evidence[-1].thread, was_a_rule=True)

    return await context.write_once(call, ForgottenMemory, drop_rule)


def open_knowledge(context: Context, db: Reader) -> Knowledge:
    return Knowledge(context.daemon.part(KnowledgeSource), db, context.place)


def describe_rules(knowledge: Knowledge) -> list[wire.LearnedRule]:
    described = []
    for rule in knowledge.lessons.rules[:_MAX_LISTED_RULES]:
        state, cause = knowledge.state_of(rule)
        evidence = [
            wire.RuleEvidence(thread=found.thread, seq=found.seq, at=found.at, text=found.remark.text)
            for found in rule.evidence[-_MAX_LISTED_EVIDENCE:]
        ]
        described.append(
            wire.LearnedRule(id=rule.id, text=rule.text, state=state, cause=cause, evidence=evidence)
        )
    return described


def describe_conflicts(found: list[Conflict]) -> list[wire.Conflict]:
    return [conflict.described() for conflict in found[:_MAX_LISTED_CONFLICTS]]


def _find_conflicts(context: Context, db: Reader) -> list[Conflict]:
    tree = WorkTree(context.place.root)
    numbers = memories.newest_first(db, memories.owners(db, context.place.project))
    listed = [memories.describe(db, number, tree) for number in numbers[: conflicts.MAX_CHECKED]]
    return conflicts.find(open_knowledge(context, db), listed)


HANDLERS = (list_rules, list_conflicts, settle)
