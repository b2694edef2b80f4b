# Every target sets up what it needs, in .venv and .tools.
PYTHON ?= python3
JOBS ?= 4
BIN := .venv/bin
VSCODE := harness_client/editors/vscode
# Tests are dealt out one at a time, so that no worker is left with a queue of long ones.
PYTEST := $(BIN)/pytest -q -n $(JOBS) --maxschedchunk 1
# Installs take their versions from the lock file. Only `make demo` does not, so that it gets what a user would.
INSTALL := -m pip install --quiet --disable-pip-version-check
LOCKED := $(INSTALL) --constraint requirements.lock
# Or each of pytest's workers would compile every test and library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-thorough test-outside test-all test-exec soak outside-tools fuzz coverage
.PHONY: lint lint-ci format hooks lock docs site bench vsix

demo: .venv/.product
	@$(BIN)/hctl demo

test: .venv/.dev
	$(PYTEST)

# Rarer situations, further cases, and SIGKILL at every named point.
test-thorough: .venv/.dev
	$(PYTEST) -m thorough

# Real outside programs: the pinned agents, sandboxes, real toolchains, and installs from a wheel and a git URL.
test-outside: .venv/.dev outside-tools
	$(PYTEST) -m outside

# All three tiers at once, so that short tests use the time in which long ones wait.
test-all: .venv/.dev outside-tools
	$(PYTEST) -m ''

# Runs, merges and search with every process started by exec, in case the tests' fork server hides a fault.
test-exec: .venv/.dev
	$(PYTEST) --no-fork-server tests/runs/test_run.py tests/runs/test_merge.py tests/memory/test_search.py

# The long form of the soak test, with 200 kills.
soak: .venv/.dev
	LONG_SOAK=1 $(BIN)/pytest -q -s -m thorough tests/soak

outside-tools: | $(BIN)/python
	tests/outside/install-tools
	tests/outside/install-editors

# The fuzz tests of `make test`, unseeded and with many more examples.
fuzz: .venv/.dev
	$(PYTEST) tests/fuzz -m hypothesis --hypothesis-profile fuzz --timeout 0

# Branch coverage of every process of ours. ARGS go to pytest; the default is the quick and the thorough tests.
coverage: ARGS ?= -m 'not outside'
coverage: .venv/coverage/.installed
	.venv/coverage/bin/python -m tools.measure_coverage -q -n $(JOBS) --maxschedchunk 1 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Checks the GitHub workflow and the pre-commit config. It needs micromamba.
lint-ci: .venv/tools/.installed .venv/actionlint/bin/actionlint
	.venv/actionlint/bin/actionlint
	.venv/tools/bin/pre-commit validate-config .pre-commit-config.yaml

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

hooks: .venv/.dev .venv/tools/.installed
	.venv/tools/bin/pre-commit install

# It keeps the versions that are pinned, where it can. ARGS=--upgrade takes the newest.
lock: .venv/tools/.installed
	.venv/tools/bin/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --extra dev --extra docs \
		--no-annotate --custom-compile-command 'make lock' --output-file requirements.lock $(ARGS)

docs: .venv/.dev
	$(BIN)/python -m tools.generate

# The manual as a static site, in dist/site. A broken link or anchor fails the build.
site: .venv/.docs
	$(BIN)/mkdocs build --strict

bench: .venv/.dev
	$(BIN)/python $(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks.run $(ARGS)

# The VS Code extension. It needs Node.js 20 or later.
vsix: dist/harnessd.vsix

dist/harnessd.vsix: $(VSCODE)/node_modules/.installed $(wildcard $(addprefix $(VSCODE)/,src/* media/* *.json *.md *.py))
	rm -rf $(VSCODE)/out
	$(VSCODE)/node_modules/.bin/tsc --project $(VSCODE)
	$(PYTHON) $(VSCODE)/pack.py $@

$(VSCODE)/node_modules/.installed: $(VSCODE)/package.json
	cd $(VSCODE) && npm install --ignore-scripts --no-package-lock --no-audit --no-fund --silent
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python $(LOCKED) --editable '.[dev]'
	@touch $@ .venv/.product

.venv/.docs: .venv/.dev
	$(BIN)/python $(LOCKED) --editable '.[docs]'
	@touch $@

# These have an environment of their own, since the tests put .venv/bin on their projects' PATH.
.venv/tools/.installed: | $(BIN)/python
	$(BIN)/python -m venv .venv/tools
	.venv/tools/bin/python $(INSTALL) uv==0.13.15 pre-commit==4.7.0
	@touch $@

.venv/actionlint/bin/actionlint: | $(BIN)/python
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/actionlint" --override-channels \
		--channel conda-forge actionlint=1.7.12

# A Python that was built with profile-guided optimization. It is left to use this system's SQLite, which is older.
.tools/optimized/.installed:
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)" --override-channels --channel conda-forge python=3.11.7
	rm $(@D)/lib/libsqlite3.so*
	@touch $@

# A second development environment, in which our processes measure themselves from their start.
.venv/coverage/.installed: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m venv .venv/coverage
	.venv/coverage/bin/python $(LOCKED) --editable '.[dev]'
	@touch $@
