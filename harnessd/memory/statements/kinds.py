"""Tells what kind of thing a sentence says."""

import re

from harnessd.memory.statements import foreign_orders, passing_state, replacing
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Statement, telling

_DECIDES = frozenset({Cue.DECIDES, Cue.DROPS, Cue.DROPS_PREVIOUS, Cue.FROM_NOW_ON, Cue.REMEMBER})
# These may stand before the "always" or "never" of an instruction. "It always fails" is none.
_LEADS_AN_INSTRUCTION = frozenset(
    """please pls we you should must also just oh ok btw and but so to make sure do note that important rule remember
    in this our repo repository project codebase here""".split()
)
_CONTRASTS = re.compile(
    "instead of|rather than|en vez de|statt|au lieu de|вместо|而不是|ではなく|じゃなく|대신|말고"
)
_FORBIDS = "dont,not,never,no,stop,stop using,no more,avoid,nunca,не,不要,别用,别再".split(",")
# These announce a rule only where they open a clause. "It may be useful in the future" is none.
_MAY_BE_A_TIME = ("next time", "in future", "in the future", "for future", "for the future")
_MAX_LEAD_IN_WORDS = 3
_ORDERS = frozenset(
    "replace switch move migrate change bump raise lower rename swap drop remove delete rip get upgrade".split()
)
_LEADS_A_TASK = frozenset("ok okay now please pls can could you also and then so just , go hey".split())
_TASK_VERBS = frozenset(
    """add address analyze analyse apply build bump check clean commit continue create debug delete do ensure explain
    find finish fix generate get give help implement improve install investigate list look make mention merge open
    profile pull push read rebase redo refactor remove rerun restart review rewrite run see show start summarize take
    tell test try update upgrade verify write disable draw emit paginate publish render send""".split()
)
# In "test data comes from fixtures", the first word is no order.
_HAS_ITS_OWN_VERB = re.compile(
    r"[\w-]+ (?:(?!(?:the|a|an|if|why|what|how|that|it|this|sure|all)\b)[\w-]+ )?"
    r"(?:is|are|uses?|lives?|comes? from|goes|go through|calls [A-Z]\w+|runs (?:on|in|under))\b"
)
_BEFORE_ONE_THING = frozenset("the a an this that these those it my".split())
_MAX_BARE_ORDER_WORDS = 4
_BY_MEANS_OF = frozenset({"with", "via", "through"})
_CHORES = frozenset("add check debug delete find fix investigate look remove rerun review update".split())
_ASKS_WITHOUT_A_MARK = re.compile(
    r"""\b(?:(?:can|could|should|would|shall|do|did|does)(?:n['’]?t)?\ (?:you|we|i|they)
      | (?:would|does)n['’]?t\ (?:it|that) | (?:is|are)\ there | i\ thou?gh?th?)\b
    | ^(?:(?:so|then|also|and|but|ok|wait)\W+)*(?:should|does|is|are|why|what|how|which|where|any)\b
      (?!\ (?:not|new)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_GOES_ON_WITH_THE_WORK = re.compile(
    r"""(?:(?:ok|okay|yes|so|also|and|but|now|actually|please)\W+)*
    (?:then|once\ (?:done|that|you)|when\ (?:you['’]?re\ )?done|let\ me\ know|[$/]\w+|https?://\S+$
      | (?:stop|start)\ (?!\w+ing\b|with\b)
      | (?:spawn|close|kill|submit|research|checkout|revert|confirm|resolve|refer|summari[sz]e|investigate)\ )""",
    re.IGNORECASE | re.VERBOSE,
)
_NEEDS = re.compile(r"\b(?:needs?|requires?|only works?|ha(?:ve|s) to)\b", re.IGNORECASE)
_ASKS_POLITELY = re.compile(r"(?:(?:also|and|ok|oh)\W+)?(?:can|could|will|would) you\b", re.IGNORECASE)
_PREDICTS = re.compile(r"\b(?:should|will) (?:pass|work|be (?:fine|ok|green))\b", re.IGNORECASE)
_LABELLED_A_RULE = re.compile(r"(?:rule|convention|policy):\s", re.IGNORECASE)
_WISHES = re.compile(
    r"^i (?:always|never) want\b|\b(?:can|could) you (?:please )?(?:always|never)\b", re.IGNORECASE
)
_I_DO_NOT_WANT = re.compile(r"\bi (?:do not|don['’]?t) (?:want|like)\b", re.IGNORECASE)
_CONVENTION = re.compile(
    r"""\b(?:must|should|ha(?:ve|s)\ to)\ (?:always|never)\b | ^please\b.{0,20}\b(?:always|never)\b
    | ^(?:every|each|all|any|new)\ (?:\S+\ ){1,3}
      (?:must|should|needs?|gets?|belongs?|go(?:es)?|ha(?:ve|s)\ to)\ (?!pass|work)
    | \b(?:before|after|with|on|for)\ (?:each|every|any)\ (?:commit|push|pr|merge|release|change)\b
    | ^(?:i|we)\ (?:\w+ly\ )?prefer\ (?!to\b|th(?:is|at|e)\b|it\b|option) | [,.]\ ever\W*$""",
    re.IGNORECASE | re.VERBOSE,
)
_IN_THIS_PROJECT = re.compile(
    r"\b(?:in|for|on) (?:this|our) (?:repo|repository|project|codebase|team)\b", re.IGNORECASE
)
_IS_DONE_WITH = re.compile(
    r"\b(?:is|are) \w+(?:ed|en|t) (?:with|by|in|via|through|as)\b|\b(?:uses?|lives?)\b"
)
_IS_PAST = re.compile(r"\bused\b", re.IGNORECASE)
_BLAMES = re.compile(
    r"\byou (?:forgot|keep|missed)\b|\byou\b.*\bagain\W*$"
    r"|^again with\b|^why (?:did|do|are) you\b|\b(?:that['’]?s|that is) wrong\b",
    re.IGNORECASE,
)
_ADVERBS = ("actually", "really", "even", "just", "quite", "ever")
_ENGLISH_ALWAYS = ("always", "alwyas", "alwasy", "allways", "never")
_NO_IMPERATIVE = re.compile(
    r"mind|been|seen|heard|had|got|was|the|a|an|said|saw|knew|thought|\w+(?:[^e]ed|[^su]s|ing)"
)


def is_decision(sentence: str) -> bool:
    return any(map(decides, read(sentence)))


def decides(statement: Statement) -> bool:
    """Whether it chooses something, or rules something out, for more than the moment."""
    if not replacing.is_firm(statement) or not telling(statement.keys):
        return False
    if statement.cues & _DECIDES or telling(statement.adopted) or instructs(statement):
        return True
    opens_with_we = statement.tokens[0].text in ("we", "our", "wir", "мы", "我们", "nous")
    return opens_with_we and not passing_state.is_told_by(statement)


def defines(statement: Statement) -> bool:
    """Whether it says how something is done as a rule, as "passwords are hashed with argon2" does."""
    return bool(statement.topic) and not statement.numbers and bool(_IS_DONE_WITH.search(statement.text))


def prescribes(statement: Statement) -> bool:
    """Whether it says how work is to be done: it decides, or names what is needed."""
    return decides(statement) or (replacing.is_firm(statement) and bool(_NEEDS.search(statement.text)))


def instructs(statement: Statement) -> bool:
    """Whether it is a standing instruction: "from now on", "remember that", or an order with "always" or "never"."""
    return announces_a_rule(statement) or orders_always(statement)


def announces_a_rule(statement: Statement) -> bool:
    """Whether it says in so many words that it is meant to last."""
    is_a_real_question = statement.is_question and not _ASKS_POLITELY.match(statement.text)
    if is_a_real_question or statement.cues & {Cue.ONE_OFF, Cue.RETRACTED} or not statement.keys:
        return False
    if _LABELLED_A_RULE.match(statement.text):
        return True
    for position, token in enumerate(statement.tokens):
        if Cue.FROM_NOW_ON in token.cues and (
            token.text not in _MAY_BE_A_TIME or _opens_a_clause(statement, position)
        ):
            return Cue.UNSURE not in statement.cues and not _PREDICTS.search(statement.text)
        if Cue.REMEMBER in token.cues:
            following = [token.text for token in statement.tokens[position + 1 : position + 2]]
            is_said_of_us = any(token.text in ("we", "we should") for token in statement.tokens[:position])
            is_a_reminder = is_said_of_us or following in (["to"], ["when"], ["how"], ["what"])
            return not is_a_reminder and (not token.text.isascii() or _opens_a_clause(statement, position))
    return False


def orders_always(statement: Statement) -> bool:
    if not replacing.is_firm(statement) or not statement.keys:
        return False
    for position, token in enumerate(statement.tokens):
        if Cue.ALWAYS not in token.cues:
            continue
        if token.text not in _ENGLISH_ALWAYS:
            return foreign_orders.is_an_order(statement.text)
        following = [
            token for token in statement.tokens[position + 1 : position + 3] if token.text not in _ADVERBS
        ]
        is_an_order = following and not _NO_IMPERATIVE.fullmatch(following[0].text)
        if is_an_order and _WISHES.search(statement.text):
            return True
        if is_an_order and _opens_a_clause(statement, position):
            is_a_complaint = [token.text for token in statement.tokens[:position]][-2:] in (
                ["you"],
                [",", "you"],
            )
            lead_in_words = sum(bool(token.keys) for token in statement.tokens[:position])
            return not is_a_complaint and lead_in_words <= _MAX_LEAD_IN_WORDS
    return False


def states_a_convention(statement: Statement) -> bool:
    """Whether it says what must always or never be, or what is used or forbidden "in this repo"."""
    if not replacing.is_firm(statement):
        return False
    is_a_choice = forbids(statement) or (bool(statement.adopted) and not _IS_PAST.search(statement.text))
    if statement.text.lower().startswith(("let's", "lets")):
        return False
    return bool(_CONVENTION.search(statement.text)) or (
        is_a_choice and bool(_IN_THIS_PROJECT.search(statement.text))
    )


def corrects(statement: Statement) -> bool:
    """Whether it reads as a correction: it rebukes, forbids, or sets one thing against another."""
    if rebukes(statement) or forbids(statement) or Cue.SAID_BEFORE in statement.cues:
        return True
    has_a_contrast = Cue.NOT in statement.cues or any(
        _CONTRASTS.search(token.text) for token in statement.tokens
    )
    has_both_sides = statement.dropped and statement.held
    return bool(has_a_contrast and has_both_sides and (statement.adopted or len(statement.tokens) <= 8))


def rebukes(statement: Statement) -> bool:
    opening = [token.text for token in statement.tokens[:2]]
    says_no = opening[:1] in (["no"], ["non"], ["nao"]) and opening[1:] in ([], [","], [" - "], ["—"])
    opens_with_a_rebuke = any(Cue.REBUKE in token.cues for token in statement.tokens[:2])
    return says_no or opens_with_a_rebuke or blames(statement)


def blames(statement: Statement) -> bool:
    """Whether it complains of what the agent did, as "you forgot the type hints" does."""
    return bool(_BLAMES.search(statement.text))


def forbids(statement: Statement) -> bool:
    """Whether a clause opens with "don't", "stop" or the like."""
    return bool(_I_DO_NOT_WANT.search(statement.text)) or any(
        (
            token.text in _FORBIDS
            and _opens_a_clause(statement, position)
            and not _ends_a_clause(statement, position)
        )
        or Cue.NOT_PREVIOUS in token.cues
        for position, token in enumerate(statement.tokens)
    )


def is_a_task(statement: Statement) -> bool:
    """Whether it only orders some work, as "fix the login page" does."""
    opening = [token for token in statement.tokens[:5] if token.text not in _LEADS_A_TASK]
    if not opening or statement.numbers or decides(statement) or says_how(statement):
        return False
    if _HAS_ITS_OWN_VERB.match(statement.text):
        return False
    if foreign_orders.asks_for_work(statement.text):
        return not corrects(statement)
    verb = opening[0]
    # Any word is an order before "the", unless it is in the past.
    has_an_object = len(opening) > 1 and opening[1].text in _BEFORE_ONE_THING
    is_an_imperative = has_an_object and bool(verb.keys) and not _NO_IMPERATIVE.fullmatch(verb.text)
    is_bare = statement.word_count <= _MAX_BARE_ORDER_WORDS and not any(
        token.text in _BY_MEANS_OF for token in statement.tokens
    )
    return verb.text in _TASK_VERBS or (is_an_imperative and is_bare)


def is_talk_of_the_moment(statement: Statement) -> bool:
    """Whether it asks or orders something, in whatever form. Most of what users type does, and tells nothing later."""
    if instructs(statement):
        return False
    if statement.is_question or _ASKS_WITHOUT_A_MARK.search(statement.text):
        return True
    if statement.dropped and statement.adopted:
        return False
    return is_a_task(statement) or bool(_GOES_ON_WITH_THE_WORK.match(statement.text))


def says_how(statement: Statement) -> bool:
    """Whether an order names a means and no one thing, as "write benchmarks with criterion" does."""
    words = {token.text for token in statement.tokens}
    is_general = words.isdisjoint(_BEFORE_ONE_THING) and statement.word_count <= _MAX_BARE_ORDER_WORDS
    is_a_chore = not words.isdisjoint(_CHORES)
    has_a_means = bool(words & _BY_MEANS_OF) or (bool(words & {"in", "as"}) and not is_a_chore)
    return is_general and has_a_means and bool(statement.tools)


def reports_work_done(statement: Statement) -> bool:
    """Whether it says, as an agent would, that something has been converted, replaced or removed."""
    has_a_change = statement.cues & {Cue.MOVES, Cue.DROPS, Cue.DROPS_PREVIOUS, Cue.REMOVES, Cue.NOW}
    return (
        bool(has_a_change)
        and replacing.is_firm(statement)
        and statement.is_prose
        and "`" not in statement.text
    )


def orders_a_change(statement: Statement) -> bool:
    """Whether it asks for a change to be made, as "replace Redis with Valkey" does, and does not report one."""
    verbs = (token for token in statement.tokens if token.cues & {Cue.MOVES, Cue.DROPS, Cue.REMOVES})
    return any(token.text.split()[0] in _ORDERS for token in verbs)


def _opens_a_clause(statement: Statement, position: int) -> bool:
    for token in reversed(statement.tokens[:position]):
        if Cue.BREAK in token.cues and token.text not in ("and", "so"):
            return True
        if token.text not in _LEADS_AN_INSTRUCTION and Cue.DECIDES not in token.cues:
            return False
    return True


def _ends_a_clause(statement: Statement, position: int) -> bool:
    return all(Cue.BREAK in token.cues for token in statement.tokens[position + 1 : position + 2])
