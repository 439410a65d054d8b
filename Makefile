RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
# The python3 that comes with macOS is 3.9, and Homebrew's go by their versions.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python $(RECENT) 2>/dev/null && echo $$python && exit; done; echo python3)
BIN := .venv/bin
# The make that comes with macOS is 3.81, and lacks this option.
SYNC := $(if $(filter output-sync,$(.FEATURES)),--output-sync)
CLUSTER := $(BIN)/python -m tests.support.cluster_command

.PHONY: demo test lint local-tests images cluster-tests slow-tests cluster-up cluster-down chaos bench generate pin

demo: .venv/installed-worker,submit
	$(BIN)/disttrain run examples/iris.yaml

# The cluster's tests mostly wait, so the other checks run beside them.
test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs 2 $(SYNC) cluster-tests lint local-tests

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

local-tests: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal -m "not cluster and not slow"

images: .venv/installed-dev
	$(CLUSTER) build

cluster-tests: .venv/installed-dev
	$(CLUSTER) test tests/cluster

slow-tests: .venv/installed-dev
	$(BIN)/pytest -m slow

cluster-up: .venv/installed-dev
	$(CLUSTER) up

cluster-down: .venv/installed-dev
	$(CLUSTER) down

chaos: .venv/installed-dev
	$(BIN)/python -m tests.support.chaos

# For some rows only: make bench ROWS="wide operator"
bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ROWS)

# deploy/ is rendered by Helm: yours if you have it, or else the test cluster's.
generate: .venv/installed-dev
	$(if $(shell command -v helm),,$(CLUSTER) exec) $(BIN)/python -m scripts.generate

pin: | $(BIN)/python
	$(BIN)/python scripts/pin.py

$(BIN)/python:
	@$(PYTHON) $(RECENT) || { echo "disttrain needs Python 3.11 or later: install one, or name it in PYTHON" >&2; false; }
	$(PYTHON) -m venv .venv

# The images' pins hold here too, so that tests see the versions that ship.
.venv/installed-%: pyproject.toml $(wildcard requirements/*.txt) | $(BIN)/python
	@$(BIN)/python $(RECENT) || { echo ".venv has a Python older than 3.11: delete that folder" >&2; false; }
	$(BIN)/python scripts/requirements.py $* >.venv/requirements.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --editable . --requirement .venv/requirements.txt \
		$(foreach pins,operator worker full development,--constraint requirements/$(pins).txt)
	touch $@
