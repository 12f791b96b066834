# Every target does its own set-up. It needs only Python and make; ARGS is passed on.
#   make test ARGS="-k expired"

PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/uv)
RUN := $(UV) run --frozen --extra sandbox
PYTEST := $(RUN) pytest --no-loadscope-reorder --ignore tests/system/postfix
# The stack starts many Python processes, and each would compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo up shop test test-slow lint format soak bench test-live test-postfix

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: | $(UV) ## Start the local stack and play the sample payments
	@$(RUN) --no-dev counterfoil demo $(ARGS)

up: | $(UV) ## Run the local stack, to build against
	@$(RUN) --no-dev counterfoil up $(ARGS)

shop: ## Run the example shop against `make up`. It needs Node.js 20 or later
	@cd examples/shop && npm ci --ignore-scripts --no-audit --no-fund && npm start

test: | $(UV) ## Run the tests on real Kafka, PostgreSQL and SMTP
	$(PYTEST) --numprocesses 3 -m "not slow" $(ARGS)

test-slow: | $(UV) ## Test the console in a browser, upgrades, restores, outages and the tutorial, and break each guarantee on purpose
	$(PYTEST) --numprocesses 2 -m slow $(ARGS)

lint: | $(UV) ## Check style, types, import boundaries and generated schemas
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports
	$(RUN) python -m counterfoil_contracts.schemas --check

format: | $(UV) ## Reformat the code and regenerate the reference pages
	$(RUN) ruff check --select I --fix
	$(RUN) ruff format
	$(RUN) python -m counterfoil_cli.reference docs/reference

soak: | $(UV) ## Crash things at random under load, then check the guarantees
	$(RUN) python -m tests.system.soak $(ARGS)

bench: | $(UV) ## Measure throughput and latency
	$(RUN) --group bench python -m bench $(ARGS)

test-live: | $(UV) ## Try the real providers named in the file SETTINGS, and simulate the rest
	COUNTERFOIL_TEST_LIVE="$(SETTINGS)" $(RUN) pytest tests/system/live $(ARGS)

test-postfix: | $(UV) ## Run the tests that need a real Postfix
	$(RUN) pytest tests/system/postfix $(ARGS)

.tools/uv:
	@$(PYTHON) tools/fetch_uv.py $@
