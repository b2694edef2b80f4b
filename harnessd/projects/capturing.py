"""The choices of `hctl capture`: in which folders hooks may record conversations.

They are kept in a file, and not in the database, because a hook must read them while the daemon is away.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol import capture_choices, files
from harness_protocol.capture_choices import DEFAULT, Choice
from harness_protocol.conversations import Capture
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import FolderLocation, locate
from harnessd.projects.changes import CaptureSwitched
from harnessd.projects.project_records import FolderRecord, storable
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction

# By the folder's path, or under DEFAULT.
Choices = dict[str, Choice]


class CaptureSettings:
    """Reads and changes the choices, and has them follow the folders that they were made for."""

    def __init__(self, store: Store, state: Path) -> None:
        self._store = store
        self._state = str(state)
        self._lock = anyio.Lock()

    async def is_on(self, *locations: FolderLocation) -> bool:
        """Whether conversations may be recorded at every one of these locations."""
        return await to_thread.run_sync(lambda: all(map(self.read_is_on, locations)))

    def read_is_on(self, location: FolderLocation) -> bool:
        """Like `is_on`, for a caller that is on a thread already. Does blocking I/O."""
        return capture_choices.is_captured(self._state, location)

    async def is_chosen_off_in_any(self, folders: Sequence[FolderRecord]) -> bool:
        """Whether a person turned capture off for one of these folders. The default is no such choice."""
        return await to_thread.run_sync(
            lambda: any(capture_choices.chosen(self._state, folder.location) is False for folder in folders)
        )

    async def describe(self, here: FolderLocation) -> Capture:
        """List all choices, and say what they mean for one location."""
        choices = await to_thread.run_sync(capture_choices.load, self._state)
        default = choices.pop(DEFAULT, None)
        return Capture(
            is_on=await self.is_on(here),
            by_default=default is None or default.is_on,
            on=[path for path, choice in choices.items() if choice.is_on],
            off=[path for path, choice in choices.items() if not choice.is_on],
        )

    async def choose_default(self, *, is_on: bool) -> None:
        await self._change(lambda choices: choices | {DEFAULT: Choice(is_on)})

    async def choose(self, folders: Sequence[FolderRecord], *, is_on: bool) -> None:
        """Make one choice for all of a project's folders."""
        marks = {folder.mark for folder in folders} - {""}
        remotes = {folder.remote for folder in folders} - {""}

        def replace_choices(choices: Choices) -> Choices:
            kept = {
                path: choice
                for path, choice in choices.items()
                if choice.mark not in marks and choice.remote not in remotes
            }
            for folder in folders:
                kept = _with_choice(kept, folder, is_on=is_on)
            return kept

        await self._change(replace_choices)

    async def follow(self, before: Sequence[FolderRecord], now: FolderRecord, *, was_on: bool) -> None:
        """Bring the choice for a folder up to date. `before` are its earlier records.

        A folder may have been off only through another choice, for a clone or a folder above it. If that choice
        no longer reaches it, it gets one of its own.
        """

        def move_choice(choices: Choices) -> Choices:
            own = [
                path for path, choice in choices.items() if any(_is_for(path, choice, old) for old in before)
            ]
            if not own:
                return choices
            is_on = all(choices[path].is_on for path in own)
            kept = {path: choice for path, choice in choices.items() if path not in own}
            return _with_choice(kept, now, is_on=is_on)

        await self._change(move_choice)
        if not was_on and await self.is_on(now.location):
            await self.choose([now], is_on=False)

    def locate_unidentified(self) -> list[FolderLocation]:
        """Locate the folders whose choices hold only a path, and so could not follow a move. Does blocking I/O."""
        found = []
        for path, choice in capture_choices.load(self._state).items():
            if path != DEFAULT and not (choice.mark or choice.inode):
                try:
                    found.append(locate(path))
                except HarnessError:
                    continue
        return found

    async def _change(self, change: Callable[[Choices], Choices]) -> None:
        """Apply a change to the file, and publish each folder that it turns on or off."""
        async with self._lock:
            old = await to_thread.run_sync(capture_choices.load, self._state)
            new = await to_thread.run_sync(change, old)
            if new == old:
                return

            def switch_capture(db: Transaction) -> None:
                for path in (old.keys() | new.keys()) - {DEFAULT}:
                    if _is_off(old, path) != _is_off(new, path):
                        db.publish(CaptureSwitched(storable(path), is_on=not _is_off(new, path)))

            # The file goes first: on a full disk, "off" matters more than its date.
            content = json.dumps({path: choice._asdict() for path, choice in new.items()}).encode()
            file = Path(capture_choices.choices_file(self._state))
            await to_thread.run_sync(files.write_atomically, file, content)
            await self._store.write(switch_capture)


def _with_choice(choices: Choices, folder: FolderRecord, *, is_on: bool) -> Choices:
    new = {folder.path: capture_choices.choice_for(folder.location, is_on=is_on)}
    # The choice for an earlier repository at this path must last, in case that repository turns up elsewhere.
    earlier = choices.get(folder.path)
    if earlier and earlier.mark:
        new[f"{folder.path} (gone {earlier.mark[:8]})"] = earlier
    return choices | new


def _is_for(path: str, choice: Choice, folder: FolderRecord) -> bool:
    if choice.mark:
        return choice.mark == folder.mark
    return path == folder.path


def _is_off(choices: Choices, path: str) -> bool:
    return path in choices and not choices[path].is_on
