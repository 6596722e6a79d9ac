PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint stubs benchmarks

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[server,agents,langchain,mcp,dev]"
	touch $@

demo: install
	@$(BIN)/python examples/demo.py

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	fresh=$$(mktemp -d) && PYTHON=$(PYTHON) scripts/stubs.sh $$fresh \
		&& diff -r -x __init__.py -x __pycache__ $$fresh/tercet/v1 client/tercet/v1 && rm -r $$fresh

stubs:
	PYTHON=$(PYTHON) scripts/stubs.sh

benchmarks: install
	$(BIN)/python benchmarks/run.py
