# `make hooks` installs these. They run the pinned programs in .venv, so they need no network.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        language: system
        entry: .venv/bin/ruff check --fix --force-exclude
        types: [python]
      - id: ruff-format
        name: ruff format
        language: system
        entry: .venv/bin/ruff format --force-exclude
        types: [python]
      - id: mypy
        name: mypy
        language: system
        entry: .venv/bin/mypy
        files: ^(harnessd|harness_client|protocol)/.*\.py$|^pyproject\.toml$
        pass_filenames: false
      - id: import-linter
        name: import layers
        language: system
        entry: .venv/bin/lint-imports
        files: ^(harnessd|harness_client|protocol)/.*\.py$|^pyproject\.toml$
        pass_filenames: false
