"""The titles of threads: the host's own, or else words from the first real request.

The second kind is worked out on reading. So old threads have one too, and no copy of a message is left to erase.
"""

import re

from harnessd.store.transaction import Reader

MAX_CHARS = 80
_MAX_READ_MESSAGES = 20
_MAX_READ_CHARS = 4000
_NOT_PROSE = re.compile(
    r"```.*?(?:```|\Z)|<([a-z][\w-]*)[^<>\n]*>.*?</\1>|\[(?:Image|Pasted text) #\d+[^]\n]*]", re.DOTALL
)
_MARKUP = re.compile(r"^(?:[#>*+-]+\s+|\d{1,2}[.)]\s+)+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[\u3002\uff01\uff1f])")
_BARE_COMMAND = re.compile(r"/[\w:-]+|/(?:model|clear|compact|resume|config|effort|permissions|login)\b.*")
# A sentence of only these asks for nothing.
_SMALL_TALK = frozenset(
    """hi hello hey yo there good morning afternoon evening claude codex thanks thank you ok okay yes no yep sure please
    go on ahead continue resume proceed keep going do it test testing ping warmup are can help me i have a quick
    question again how hola gracias sigue continúa olá oi bonjour salut merci hallo danke weiter ciao привет
    спасибо продолжай да 你好 继续 谢谢 好的 こんにちは 続けて 안녕 안녕하세요 계속""".split()
)


def of_thread(db: Reader, thread: int) -> str | None:
    """Return a thread's title. A fork goes by its own messages. None if it has none with words."""
    stored: str | None = db.value("SELECT title FROM thread_titles WHERE thread = ?", thread)
    if stored:
        return stored
    sql = f"""SELECT role, substr(text, 1, {_MAX_READ_CHARS}) FROM messages WHERE id IN (
            SELECT id FROM messages WHERE thread = ? AND role != 'tool'
            ORDER BY role != 'user', at, seq LIMIT {_MAX_READ_MESSAGES}
        ) AND (thread, seq) NOT IN withdrawn_messages ORDER BY role != 'user', at, seq"""
    rows = db.rows(sql, thread)
    for role, text in rows:
        if role == "system":
            # The record of a run gives its state first.
            text = text.partition("\nTask: ")[2] or text
        title = from_request(text)
        if title:
            return title
    return next((shorten(text) for _, text in rows if text.strip()), None)


def from_request(text: str) -> str | None:
    """Make a title of a request's first line that asks for something, less a greeting before it. Pure."""
    for line in _NOT_PROSE.sub(" ", text).splitlines():
        sentences = _SENTENCE_END.split(_MARKUP.sub("", line.strip("\ufeff \t")))
        for position, sentence in enumerate(sentences):
            words = re.findall(r"\w+", sentence.casefold())
            if not _SMALL_TALK.issuperset(words) and not _BARE_COMMAND.fullmatch(sentence):
                return shorten(" ".join(sentences[position:]))
    return None


def shorten(text: str) -> str:
    """Put a text on one line, and cut it to a title's length, between words where it has them."""
    line = " ".join(text.split())
    if len(line) <= MAX_CHARS:
        return line
    end = line.rfind(" ", MAX_CHARS // 2, MAX_CHARS - 2)
    if end < 0:
        end = MAX_CHARS - 3
    return f"{line[:end]}..."
