# Every target sets up what it needs, in .venv and .tools.
PYTHON ?= python3
JOBS ?= 4
BIN := .venv/bin
VSCODE := harness_client/editors/vscode
# Tests are dealt out one at a time, so that no worker is left with a queue of long ones.
PYTEST := $(BIN)/pytest -q -n $(JOBS) --maxschedchunk 1
# Or each of pytest's workers would compile every test and library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-thorough test-outside test-further test-repeats soak outside-tools fuzz lint format docs bench vsix

demo: .venv/.product
	@$(BIN)/hctl demo

test: .venv/.dev
	$(PYTEST)

# Rarer situations, the further cases of each test that starts a daemon, and SIGKILL at every named point.
test-thorough: .venv/.dev
	$(PYTEST) -m thorough

# Real outside programs: the pinned agents, sandboxes, real toolchains, and installs from a wheel and a git URL.
test-outside: .venv/.dev outside-tools
	$(PYTEST) -m outside

# Both of those at once, so that short tests use the time in which long ones wait, less their costly repeats.
test-further: .venv/.dev outside-tools
	$(PYTEST) -m '(thorough or outside) and not repeat'

# What CI leaves out.
test-repeats: .venv/.dev outside-tools
	$(PYTEST) -m repeat

# The long form of the soak test, with 200 kills.
soak: .venv/.dev
	LONG_SOAK=1 $(BIN)/pytest -q -s -m thorough tests/soak

outside-tools: | $(BIN)/python
	tests/outside/install-tools
	tests/outside/install-editors

# The fuzz tests of `make test`, unseeded and with many more examples.
fuzz: .venv/.dev
	$(PYTEST) tests/fuzz -m hypothesis --hypothesis-profile fuzz --timeout 0

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.dev
	$(BIN)/python -m tools.generate

bench: .venv/.dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[bench]'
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
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.product
