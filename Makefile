PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint archive

demo: .venv/demo-installed
	$(BIN)/cascadewarp demo --output demo

test: .venv/dev-installed
	$(BIN)/pytest

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

archive:
	$(PYTHON) Resources/Packaging/archive.py

.PRECIOUS: .venv/%-installed
.venv/%-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
