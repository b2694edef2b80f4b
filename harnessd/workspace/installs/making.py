"""Makes an install to keep: runs the command on a commit of the user's own, in a new checkout with a new home."""

import os
import stat
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol import known_secrets
from harness_protocol.paths import make_private_folder
from harnessd.git import checkouts
from harnessd.workspace import caches, copied_secrets, preparation
from harnessd.workspace.installs import fit, homes, kept, keys, relocation, trees
from harnessd.workspace.installs.kept import KeptInstall, Manifest
from harnessd.workspace.installs.reads import ReadWatch
from harnessd.workspace.installs.relocation import CannotBeKept, HoldsSecret
from harnessd.workspace.maker import WorkspaceMaker
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.teardowns import Teardowns
from harnessd.workspace.workspace import Workspace


async def make(
    maker: WorkspaceMaker, teardowns: Teardowns, spec: WorkspaceSpec, key: str, commit: str, limit_bytes: int
) -> KeptInstall:
    """Install a commit, and keep the result under a key. Raises BLOCKED if the command fails."""
    git_dir, config = spec.checkout.git_dir, spec.config
    install = config.install
    assert install, "the caller has looked"
    installs = maker.folders.installs(git_dir)
    draft = kept.new_name(installs, "busy")
    folder, home = maker.folders.checkout_for_install(git_dir), draft / "home"
    workspace = replace(await maker.in_folder(spec, folder, 0), private_home=home)
    # Otherwise every checkout would compile what it imports.
    workspace = replace(workspace, env={"UV_COMPILE_BYTECODE": "1", **workspace.env})
    downloads = caches.BuildCache(installs / "downloads", home)

    def check_out() -> tuple[set[str], ReadWatch, list[str]]:
        for each in (installs, draft, home):
            make_private_folder(each)
        # No `setup` runs here, so there is nothing to undo.
        without_teardown = replace(spec, config=structs.replace(config, teardown=None))
        preparation.check_out(maker, teardowns, without_teardown, workspace, commit, None)
        downloads.bring_in(homes.DOWNLOADS)
        before = trees.paths_in(folder)
        files = [path for path in before if path != ".git" and not trees.is_real_folder(folder / path)]
        copied = checkouts.to_copy(
            maker.project_git(spec), spec.checkout.root, spec.base, config.copy, config.withheld
        )
        return before, ReadWatch(folder, files), copied

    def keep(before: set[str], watch: ReadWatch, copied: list[str]) -> KeptInstall:
        read = watch.files_read()
        secrets = _secrets_in_reach(workspace, spec.checkout.root, copied, read)
        downloads.put_away()
        manifest = Manifest(commit=commit, read=[], checkout=str(folder), home=str(home))
        manifest.added = trees.added_to(folder, before)
        manifest.added_to_home = homes.written_by_child(home)
        manifest.downloads_bytes = checkouts.size_bytes(installs / "downloads")
        originals: set[str] = set()
        try:
            originals = _take_files(manifest, draft / "files", watch, secrets)
        except CannotBeKept as reason:
            manifest.problem = str(reason)
            # A package that was built may hold the secret too.
            if isinstance(reason, HoldsSecret):
                kept.discard(installs / "downloads")
        if not manifest.problem and manifest.size_bytes > limit_bytes:
            manifest.problem = "it is larger than `caches.installs_mb` in config.toml"
            manifest.too_large_bytes = manifest.size_bytes
        if manifest.problem:
            checkouts.delete(draft / "files")
            manifest.size_bytes = 0
        read |= originals
        manifest.read = sorted(read)
        manifest.sources = fit.sources_among(read, watch.files, install.inputs, originals)
        checkouts.delete(home)
        maker.folders.write(draft / kept.MANIFEST, manifest)
        return KeptInstall(draft.rename(kept.new_name(installs, key)), manifest)

    try:
        before, watch, copied = await to_thread.run_sync(check_out)
        try:
            await preparation.install(maker, teardowns, spec, workspace)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(downloads.put_away)
            raise
        return await to_thread.run_sync(keep, before, watch, copied)
    finally:
        with anyio.CancelScope(shield=True):
            await teardowns.release(folder, workspace.env)
            await to_thread.run_sync(checkouts.delete, draft)


def _secrets_in_reach(workspace: Workspace, root: Path, copied: Sequence[str], read: set[str]) -> list[bytes]:
    """List the secrets in the command's variables, and in those files of `copy` that it read."""
    copied_and_read = [
        root / path for path in sorted(read) if any(f"{path}/".startswith(f"{each}/") for each in copied)
    ]
    values = [*known_secrets.in_variables(workspace.env), *copied_secrets.in_files(copied_and_read)]
    return list(
        {form.encode(errors="replace") for value in values for form in known_secrets.forms_to_mask(value)}
    )


def _take_files(manifest: Manifest, files: Path, watch: ReadWatch, secrets: Sequence[bytes]) -> set[str]:
    """Move what the command added into `files`, and note it in the manifest. Raises CannotBeKept.

    Return the checkout's files of which it holds a copy.
    """
    places = {"checkout": manifest.checkout, "home": manifest.home}
    files.mkdir()
    trees.move_out(Path(manifest.checkout), manifest.added, files / "checkout")
    trees.move_out(Path(manifest.home), manifest.added_to_home, files / "home")
    originals: set[str] = set()
    for entry in trees.walk(files):
        facts = entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(facts.st_mode):
            os.chmod(entry.path, facts.st_mode | stat.S_IRWXU)
            continue
        path = entry.path.removeprefix(f"{files}/")
        manifest.size_bytes += facts.st_size
        if relocation.names_a_place(entry, list(places.values()), secrets):
            manifest.to_relocate.append(path)
        if entry.is_symlink():
            top, _, rest = path.partition("/")
            _note_link(manifest, Path(places[top], rest), os.readlink(entry.path))
        else:
            originals.update(watch.originals_of(entry.path, facts.st_size))
            trees.unshare(entry)
    return originals


def _note_link(manifest: Manifest, link: Path, text: str) -> None:
    """Record what a link leads to, if that is no part of the install. Raises CannotBeKept if it will be gone."""
    target = os.path.normpath(link.parent / text)
    if any(f"{target}/".startswith(f"{manifest.home}/{folder}/") for folder in homes.DOWNLOADS):
        raise CannotBeKept(f"{link.name} is a link into a package manager's cache")
    if f"{target}/".startswith(f"{manifest.checkout}/"):
        return
    if f"{target}/".startswith(f"{manifest.home}/"):
        # The home has links to the user's installed versions.
        target = os.path.realpath(target)
        if target.startswith(manifest.home):
            return
    elif not os.path.isabs(text):
        raise CannotBeKept(f"{link.name} is a relative link that leads out of the checkout")
    manifest.outside[target] = keys.identity(target)
