PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint docs stubs benchmarks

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

# A fresh build, since Sphinx does not check the links of a page that has not changed.
docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site

stubs:
	PYTHON=$(PYTHON) scripts/stubs.sh

benchmarks: install
	$(BIN)/python benchmarks/run.py
