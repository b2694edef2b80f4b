"""What the words of a task say about the work that it asks for. Pure."""

import re
from functools import cached_property

_MAX_CHARS = 50_000
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
).split()
_NAME = r"[A-Za-z_][\w-]*"
# A name in backticks, one that is written as a call, and an option.
_CODE_NAME = re.compile(
    rf"`(?:--|(?:\w+(?:\.|::))*)({_NAME})(?:\([^`\n]*\))?`|\b([A-Za-z_]\w+)\((?!s\)|e?s\))|(?<![\w`-])--({_NAME})"
)
_JOINED_NAME = re.compile(
    r"(?<![\w./-])([a-z]+(?:_[a-z0-9]+)+|[A-Z]?[a-z]+(?:[A-Z][a-z0-9]+)+)(?![\w/-]|\.\w)"
)
_ASKS_TO_ADD = re.compile(
    r"\b(?:add|implement|create|define|expose|export|introduce|provide|write)\b", re.IGNORECASE
)
# After such a word, a name is no longer the thing to be added.
_TURNS_AWAY = re.compile(
    r"\b(?:like|as|than|instead|not|no|never|without|for|to|from|in|of|on|with|that|which|when|if|so|using|via|by|"
    r"about|because|e\.g|remove|delete|drop|replac\w+)\b|n't\b",
    re.IGNORECASE,
)
_ASKS_FOR_BEHAVIOUR = re.compile(
    r"\b(?:implement|support|handle|return|raise|throw|reject|accept|allow|validate|parse|compute|calculate|round|"
    r"convert|sort|retry|crash|fail|break|ignore|prevent)(?:e?s)?\b|\b(?:should|must|bug)\b|\bmake\b.*\b(?:work|pass)"
    r"|\b(?:add|fix|create|write)\b.*(?:\b(?:function|method|option|flag|command|endpoint|parameter|feature)\b|\w\()",
    re.IGNORECASE,
)
_ABOUT_PROSE = re.compile(
    r"\b(?:docs?|docstrings?|doctests?|(?:js|go|rust|ts)docs?|document\w*|readme|change ?log|changes|comments?|typos?|"
    r"spelling|grammar|wording|explain\w*|describ\w+|description|clarif\w+|mention\w*|notes?|licen[cs]e|links?|badges?|"
    r"(?<!for )examples?|faqs?|guide|tutorial|manual|lint\w*|format(?:ting)?|whitespace|todo)\b|\.(?:md|rst|txt)\b",
    re.IGNORECASE,
)
# The end of the first line, or where it turns to the documents.
_END_OF_OPENING = re.compile(
    r"\n|(?:[.;,]| and| then) (?:also )?(?=doc|update|mention|desc|note)", re.IGNORECASE
)
_KEEPS_BEHAVIOUR = re.compile(
    r"\b(?:refactor|renam|simplif|tidy|clean(?:s|ing)? ?up|restructur|reorgani[sz]|deduplicat|optimi[sz]"
    r"|speed up|faster|same behaviou?r|must (?:not change|stay the same)|without changing)"
    r"|\A(?:extract|inline|move|split|perf)\b",
    re.IGNORECASE,
)
_GIVES_AN_EXAMPLE = re.compile(r"\be\.g\b|\bfor (?:example|instance)\b", re.IGNORECASE)


class TaskWords:
    """All that a person has asked for."""

    def __init__(self, text: str) -> None:
        self.text = text[:_MAX_CHARS]
        self._lower = self.text.lower()

    def says(self, pattern: str) -> bool:
        """Return whether a word of the task starts with a match of this pattern, in any case."""
        return bool(re.search(rf"\b(?:{pattern})", self._lower))

    def names(self, word: str) -> bool:
        """Return whether the task has this name or value as a whole word, in any case."""
        return self._position(word) is not None

    def names_as_example(self, word: str) -> bool:
        """Return whether the task first names this value as one example of something general."""
        position = self._position(word)
        if position is None:
            return False
        sentence = re.split(r"(?<!e\.g)\.\s|\n\n", self._lower[:position])[-1]
        return bool(_GIVES_AN_EXAMPLE.search(sentence))

    def is_about(self, name: str) -> bool:
        """Return whether the task names a function: as code, or by a word that is too long to be an accident."""
        return name in self.code_names or (len(name) > 3 and self.names(name))

    def describes(self, name: str) -> bool:
        """Return whether the task has a name, or all the words that it is made of."""
        return self.names(name) or all(
            self.says(re.escape(word[:5])) for word in words_of(name) if len(word) > 2
        )

    def _position(self, word: str) -> int | None:
        spellings = [re.escape(word.lower().strip())]
        if word in map(str, range(len(_NUMBER_WORDS))):
            spellings.append(_NUMBER_WORDS[int(word)])
        end = r"(?!\w)"
        if word[-1:].isdigit():
            # A unit may follow a number, and its thousands may be set apart.
            spellings.append("[,_]?".join(map(re.escape, word)))
            end = r"(?!\.?\d*[1-9]|\d)"
        found = re.search(rf"(?<!\w)(?:{'|'.join(spellings)}){end}", self._lower)
        return found.start() if found else None

    @cached_property
    def code_names(self) -> set[str]:
        """The names that the task writes as code."""
        return {name for name, _ in _code_names(self.text)}

    @cached_property
    def names_to_add(self) -> list[str]:
        """The names of what the task asks to be added, as `total` in "Add a function `total`"."""
        found = []
        prose = re.sub(r"```.*?```|^(?: {4}|\t)[^\n]*", "", self.text, flags=re.DOTALL | re.MULTILINE)
        for sentence in re.split(r"[.;!?]\s|\n\s*\n", prose):
            for verb in list(_ASKS_TO_ADD.finditer(sentence))[:10]:
                if re.search(
                    r"(?:n't|not|never|could|may|might|later)\W+(?:\w+\W+)?$", sentence[: verb.start()][-30:]
                ):
                    continue
                request = sentence[verb.end() :][:500]
                for name, position in _code_names(request):
                    # Only what follows the last "and" counts, as in "add `a` to the cart, and `b` too".
                    before = re.sub(r"`[^`]*`|\([^()]*\)", "", request[:position])
                    lead = re.split(r"\band (?=an? |also |$)", before)[-1]
                    if not _TURNS_AWAY.search(lead) and len(lead.split()) <= 6:
                        found.append(name)
        return list(dict.fromkeys(found))

    @cached_property
    def asks_to_keep_behaviour(self) -> bool:
        """Whether the task is to rearrange code, so that what it did before is what it must do."""
        return bool(_KEEPS_BEHAVIOUR.search(self.text[:500]))

    @cached_property
    def asks_for_behaviour(self) -> bool:
        """Whether the task opens by asking for something that only code can do."""
        opening = _END_OF_OPENING.split(self.text.strip()[:500])[0]
        is_asked = bool(_ASKS_FOR_BEHAVIOUR.search(opening) or TaskWords(opening).names_to_add)
        return is_asked and not _ABOUT_PROSE.search(opening)


def _code_names(text: str) -> list[tuple[str, int]]:
    found = [*_CODE_NAME.finditer(text), *_JOINED_NAME.finditer(text)]
    return [(name[name.lastindex or 0], name.start()) for name in found]


def words_of(name: str) -> list[str]:
    """Split a name such as `parseHTTP_date` into its words, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
