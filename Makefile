PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PROGRAMS := tests/agents/programs
# Node only checks the page. A machine that has none gets conda-forge's.
NPM := $(or $(shell command -v npm),.venv/node/bin/npm)
NODE_TOOLS := node_modules/.package-lock.json
NODE := PATH="$(abspath $(dir $(NPM))):$(CURDIR)/node_modules/.bin:$$PATH"
ROUNDS ?= 102
SEED ?= 0
# Tests start many processes, and each would compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-main quick test-extra test-long test-latest chaos bench lint lint-page install node-tools frameworks lock schemas

demo: $(INSTALLED)
	$(BIN)/lineage demo

test: lint test-main

test-main: $(INSTALLED)
	$(BIN)/pytest -m "not extra" $(ARGS)

quick: $(INSTALLED)
	$(BIN)/pytest -q -m "not extra and not services"

test-extra: $(INSTALLED) $(NODE_TOOLS) frameworks
	$(BIN)/pytest -m "extra and not long" $(ARGS)

test-long: $(INSTALLED)
	$(BIN)/pytest -m long

test-latest: $(INSTALLED)
	LINEAGE_LOCAL_NEO4J=2026.08.1 LINEAGE_LOCAL_POSTGRES=18 $(BIN)/pytest -m "not extra"

chaos: $(INSTALLED)
	CHAOS_ROUNDS=$(ROUNDS) CHAOS_SEED=$(SEED) $(BIN)/pytest -v tests/chaos

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(INSTALLED) lint-page
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The scripts are checked against the types of the server's own answers.
lint-page: $(INSTALLED) $(NODE_TOOLS)
	$(NODE) biome ci --error-on-warnings --colors=off
	$(BIN)/python -m tests.page.answer_schema >node_modules/.answers.json
	$(NODE) json2ts --no-additionalProperties node_modules/.answers.json node_modules/.answers.d.ts
	$(NODE) tsc

install: $(INSTALLED)

node-tools: $(NODE_TOOLS)

frameworks: $(PROGRAMS)/.venv/installed $(PROGRAMS)/node_modules/.package-lock.json

schemas: $(INSTALLED)
	$(BIN)/python -m pipeline.audit.schemas schemas/audit

$(INSTALLED): pyproject.toml requirements-dev.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing the Python packages, which takes a minute or so."
	$(BIN)/pip install --quiet --no-compile --no-deps -r requirements-dev.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

$(NODE_TOOLS): package-lock.json | $(NPM)
	$(NODE) npm ci --silent --ignore-scripts

.venv/node/bin/npm: | $(INSTALLED)
	$(BIN)/python -m pipeline.local.conda $(CURDIR)/.venv/node $(CURDIR)/.venv/conda "nodejs >=22"

# Apart from our own packages, whose versions they need not agree with.
$(PROGRAMS)/.venv/installed: $(PROGRAMS)/requirements.lock
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --no-deps -r $<
	touch $@

$(PROGRAMS)/node_modules/.package-lock.json: $(PROGRAMS)/package-lock.json
	cd $(PROGRAMS) && npm ci --silent --ignore-scripts

# Needs uv. The result holds names and versions, and no URL.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o requirements-dev.lock
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(PROGRAMS)/requirements.in -o $(PROGRAMS)/requirements.lock
