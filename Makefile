PYTHON ?= python3
BIN := .venv/bin

.PHONY: help demo test lint bench bench-memory soak fuzz

help: ## List these targets
	@sed -n 's/:.*## /\t/p' Makefile | grep -v sed | expand -t 15

demo: .venv/core ## Install etl and run a partitioned export
	$(BIN)/etl dump data/orders.csv out/orders --partition-by created_at:day,country --if-exists replace
	$(BIN)/etl verify out/orders
	$(BIN)/etl inspect out/orders

test: .venv/dev ## Run the tests; those that need an absent server are skipped
	$(BIN)/pytest -n 3 --dist loadgroup

lint: .venv/dev ## Run ruff on all code, strict mypy on the source, and the check of the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/dev ## Time etl and its peers (under an hour, 20 GB of disk); ARGS=--quick, or ARGS=--help
	$(BIN)/python -m benchmarks.run $(ARGS)

bench-memory: .venv/dev ## Measure peak memory on awkward shapes and very large inputs
	$(BIN)/python -m benchmarks.memory $(ARGS)

soak: .venv/dev ## Kill incremental runs and a committing consumer at random, 200 times each
	$(BIN)/python -m tests.soak $(ARGS)
	$(BIN)/python -m tests.soak_consumer $(ARGS)

fuzz: .venv/dev ## Feed the parsers random input for ten minutes; ARGS=30s, or ARGS=--help
	$(BIN)/python -m tests.fuzz $(ARGS)

.venv/core: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	@touch $@

.venv/dev: .venv/core
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	@touch $@
