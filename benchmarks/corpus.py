"""Real text for the benchmarks that need a lot: the Python files of this interpreter and its packages."""

import random
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from harnessd.memory import chunking
from harnessd.memory.index import files

_SENTENCE = re.compile(r'"""\s*([A-Z][A-Za-z_ ,-]{25,90})\.')


def python_files() -> Iterator[tuple[str, str]]:
    """Yield each file's relative path and text. Copies, and whatever a source would skip, are left out."""
    seen = set()
    for number, place in enumerate(dict.fromkeys(sysconfig.get_path(name) for name in ("purelib", "stdlib"))):
        for path in sorted(Path(place).rglob("*.py")):
            text = files.read(str(path)).text
            if text and hash(text) not in seen:
                seen.add(hash(text))
                yield f"{number}/{path.relative_to(place)}", text


def write(folder: Path, chunks: int) -> int:
    """Copy files into `folder` until they make this many chunks, or run out. Return how many they make."""
    count = 0
    for name, text in python_files():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        count += len(chunking.of_file(name, text))
        if count >= chunks:
            break
    return count


def queries(folder: Path, count: int) -> list[str]:
    """Pick distinct queries from the first sentences of the folder's docstrings, the same ones every time."""
    sentences = {found for path in folder.rglob("*.py") for found in _SENTENCE.findall(path.read_text())}
    return random.Random(1).sample(sorted(sentences), count)
