"""Changes the choices of `hctl capture`, and has them follow the folders that they were made for."""

from collections.abc import Callable, Sequence
from pathlib import Path

from anyio import to_thread

from harness_protocol import capture_choices
from harness_protocol.capture_choices import DEFAULT, Choice
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import Location, locate
from harnessd.memory import conversations
from harnessd.projects.project_records import FolderRecord, storable
from harnessd.runs.services import Services
from harnessd.store.transaction import Transaction

Choices = dict[str, Choice]


async def choose_default(services: Services, *, is_on: bool) -> None:
    await _change(services, lambda choices: choices | {DEFAULT: Choice(is_on)})


async def choose(services: Services, folders: Sequence[FolderRecord], *, is_on: bool) -> None:
    """Make one choice for all of a project's folders."""

    def with_choice(choices: Choices) -> Choices:
        marks = {folder.mark for folder in folders} - {""}
        remotes = {folder.remote for folder in folders} - {""}
        kept = {
            path: choice
            for path, choice in choices.items()
            if choice.mark not in marks and choice.remote not in remotes
        }
        for folder in folders:
            kept = _with_choice(kept, folder, is_on=is_on)
        return kept

    await _change(services, with_choice)


async def follow(
    services: Services, before: Sequence[FolderRecord], now: FolderRecord, *, was_on: bool
) -> None:
    """Bring the choice for a folder up to date. `before` are its earlier records.

    One that was off only through another choice, for a clone or a folder above it, gets a choice of its own if that
    one no longer reaches it.
    """
    state = str(services.folders.state)

    def followed(choices: Choices) -> Choices:
        own = [path for path, choice in choices.items() if any(_is_for(path, choice, old) for old in before)]
        if not own:
            return choices
        is_on = all(choices[path].is_on for path in own)
        kept = {path: choice for path, choice in choices.items() if path not in own}
        return _with_choice(kept, now, is_on=is_on)

    await _change(services, followed)
    if not was_on and await to_thread.run_sync(capture_choices.is_captured, state, now.location):
        await choose(services, [now], is_on=False)


def was_captured(state: str, here: Location, before: Sequence[FolderRecord]) -> bool:
    """False if capture is off for a location, or was off where it has come from. It does blocking I/O."""
    earlier = [folder.location for folder in before]
    return all(capture_choices.is_captured(state, location) for location in [here, *earlier])


def unidentified(state: str) -> list[Location]:
    """The folders of choices that hold only a path, and so could not follow a move. It does blocking I/O."""
    found = []
    for path, choice in capture_choices.load(state).items():
        if path != DEFAULT and not (choice.mark or choice.inode):
            try:
                found.append(locate(path))
            except HarnessError:
                continue
    return found


def _with_choice(choices: Choices, folder: FolderRecord, *, is_on: bool) -> Choices:
    new = {folder.path: capture_choices.choice_for(folder.location, is_on=is_on)}
    # The choice for an earlier repository at this path must last, in case that repository turns up elsewhere.
    if (earlier := choices.get(folder.path)) and earlier.mark:
        new[f"{folder.path} (gone {earlier.mark[:8]})"] = earlier
    return choices | new


def _is_for(path: str, choice: Choice, folder: FolderRecord) -> bool:
    if choice.mark:
        return choice.mark == folder.mark
    return path == folder.path


async def _change(services: Services, change: Callable[[Choices], Choices]) -> None:
    """The database notes when capture is off in a folder, so that what is said meanwhile is never imported."""
    state = str(services.folders.state)
    file = Path(capture_choices.choices_file(state))
    async with services.locks.hold(file):
        old = await to_thread.run_sync(capture_choices.load, state)
        new = await to_thread.run_sync(change, old)
        if new == old:
            return

        def switch_capture(db: Transaction) -> None:
            for path in (old.keys() | new.keys()) - {DEFAULT}:
                if _is_off(old, path) != _is_off(new, path):
                    conversations.note_switch(db, storable(path), is_on=not _is_off(new, path))

        # The file goes first: on a full disk, "off" matters more than its date.
        content = {path: choice._asdict() for path, choice in new.items()}
        await to_thread.run_sync(services.folders.write, file, content)
        await services.store.write(switch_capture)


def _is_off(choices: Choices, path: str) -> bool:
    return path in choices and not choices[path].is_on
