# Each target sets up what it needs in .venv/. It takes Python 3.11 or later, git and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KEYLESS := --nm-eval-candidate=recorded+original --nm-eval-candidate=ruff+default
BASELINE := .ci/baseline.jsonl

# The tests start Python hundreds of times, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: eval test test-slow test-agents test-install test-oldest lint gate baseline bench

eval: $(VENV)/has-package
	$(BIN)/pytest $(KEYLESS)

test: $(VENV)/has-test
	$(BIN)/pytest -n logical -o tmp_path_retention_policy=failed

test-slow: $(VENV)/has-test
	$(BIN)/pytest -n logical -m 'slow and not agents'

test-agents: $(VENV)/has-test
	$(BIN)/python tests/agents/install.py
	tests/agents/offline $(BIN)/pytest -m agents

test-install: $(VENV)/has-test
	$(BIN)/pytest -m install

# The glue, on the oldest pytest and xdist that pyproject.toml allows. PYTHON picks the Python.
test-oldest:
	$(PYTHON) -m venv --clear $(VENV)/oldest
	$(VENV)/oldest/bin/pip install --quiet --editable '.[test]' \
		$$(sed -nE 's/^ +"(pytest|pytest-xdist)>=(.+)",$$/\1==\2/p' pyproject.toml)
	$(VENV)/oldest/bin/pytest -n logical -m '' tests/plugin tests/session/test_three_doors.py tests/session/test_meant_run.py

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: $(VENV)/has-package
	$(BIN)/pytest -q $(KEYLESS) --nm-eval-baseline=$(BASELINE) --nm-eval-max-drop=0

baseline: $(VENV)/has-package
	rm -f $(BASELINE)
	$(BIN)/pytest -q $(KEYLESS) --nm-eval-ledger=$(BASELINE)

# With REPO=path: what cases from that repository's history cost.
bench: $(VENV)/has-package
	$(BIN)/python benchmarks/speed.py $(if $(REPO),--repo '$(REPO)')

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-package: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
