"""What an agent is handed of the files that a project has written for it."""

from harnessd.workspace.instructions import ProjectFiles


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_each_instruction_comes_once_with_its_imports_and_the_users_untracked_ones(tmp_path):
    worktree, users = tmp_path / "worktree", tmp_path / "users"
    tracked = {"AGENTS.md": "See @docs/style.md", "CLAUDE.md": "@AGENTS.md", "docs/style.md": "Use tabs."}
    write(worktree, tracked | {"api/AGENTS.md": "Version it.", "node_modules/x/AGENTS.md": "Not ours."})
    write(users, {"CLAUDE.local.md": "Call me Sam."})

    text = ProjectFiles([worktree, users]).render_instructions()

    counts = [
        text.count(words) for words in ("See @", "Use tabs.", "Version it.", "Call me Sam.", "Not ours.")
    ]
    assert counts == [1, 1, 1, 1, 0] and "applies to work in api/" in text


def test_no_link_or_import_leads_out_of_the_agents_checkout(tmp_path):
    worktree, users = tmp_path / "worktree", tmp_path / "users"
    write(tmp_path, {"notes.md": "private words", "users/untracked.md": "private words"})
    write(worktree, {"AGENTS.md": f"@../notes.md @{tmp_path}/notes.md @untracked.md"})
    (worktree / "CLAUDE.md").symlink_to(tmp_path / "notes.md")

    text = ProjectFiles([worktree, users]).render_instructions(["../*.md", "untracked.md"])

    assert "@untracked.md" in text and "private words" not in text
