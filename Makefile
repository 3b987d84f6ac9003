PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# Passed on in the environment exactly as typed: make must not expand a $ in a password.
override DSN := $(value DSN)
export DSN PARTS FORCE

.DEFAULT_GOAL := help
.PHONY: help install uninstall demo sandbox test test-quick test-packaging lint picture \
	verify verify-mutants verify-cluster faults fuzz bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' Makefile

install: ## Install or upgrade in a database: [DSN=...] [PARTS="core schedule workflow"]
	@PYTHONPATH=src $(PYTHON) -B -m pg_relay.install install

uninstall: ## Remove from a database: [DSN=...] [PARTS=...] [FORCE=1]
	@PYTHONPATH=src $(PYTHON) -B -m pg_relay.install uninstall

demo: $(VENV)/.sandbox ## Watch jobs run on a throwaway server
	@$(BIN)/pg_relay demo

sandbox: $(VENV)/.sandbox ## Keep a throwaway server, Processor and dashboard running until Ctrl-C
	@$(BIN)/pg_relay sandbox

test: $(VENV)/.dev ## Run the tests: [PG_VERSION=14] [ARGS="-k lease"]
	@$(BIN)/python -m compileall -q src plpy
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

# The guarantees, the calendar, the privileges and an upgrade. Keep this within a minute on two cores.
QUICK_TESTS := tests/test_imports.py tests/dispatch \
	tests/sql/test_guarantees.py tests/sql/test_queue.py tests/sql/test_periods.py tests/sql/test_retry.py \
	tests/schedules/test_cron.py tests/schedules/test_clock_changes.py \
	tests/processor/test_exactly_once.py tests/processor/test_key_order.py tests/tasks/test_handlers.py \
	tests/workflow/test_runs.py tests/security/test_privileges.py tests/upgrade/test_under_load.py

test-quick: $(VENV)/.dev ## Run the tests that matter most, in about a minute
	@$(MAKE) --no-print-directory test ARGS='$(QUICK_TESTS) $(ARGS)'

test-packaging: $(VENV)/.dev ## Install from a wheel and from git, outside the checkout, and run a job
	$(BIN)/pytest -m packaging -o faulthandler_timeout=900 tests/install $(ARGS)

lint: $(VENV)/.dev ## Run ruff, mypy and pgspot
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python tools/lint_sql.py

picture: $(VENV)/.dev ## Retake the README's picture; ARGS=--all takes every page, into build/
	$(BIN)/python -m tools.screenshots $(ARGS)

verify: $(VENV)/.dev ## Check schedules against the independent reference on every supported server
	$(BIN)/python -m verification.matrix $(ARGS)

verify-mutants: $(VENV)/.dev ## Check that the verification catches deliberate bugs
	$(BIN)/python -m verification.mutants $(ARGS)

verify-cluster: $(VENV)/.dev ## Run the multi-master scenarios in containers
	$(BIN)/python -m verification.cluster $(ARGS)

faults: $(VENV)/.dev ## Inject faults under load and check the guarantees
	$(BIN)/python -m verification.faults $(ARGS)

fuzz: $(VENV)/.dev ## Fuzz the spec and schedule parsers
	$(BIN)/python -m verification.fuzz $(ARGS)

bench: $(VENV)/.dev $(VENV)/.bench ## Measure speed, beside other schedulers and queues
	$(BIN)/python -m verification.bench $(ARGS)

# Debian's python3 has venv but, without python3-venv, no pip to put in it; an outer pip can fill it.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV) || { $(PYTHON) -m venv --without-pip $(VENV) && \
		$(PYTHON) -m pip --python $(BIN)/python install --quiet pip; }

# One stamp for each extra in pyproject.toml.
$(VENV)/.sandbox $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[sandbox,$*]'
	@touch $@
