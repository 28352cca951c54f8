PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test unit lint

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/tidemem demo

test: $(INSTALLED)
	$(BIN)/pytest

unit: $(INSTALLED)
	$(BIN)/pytest -m "not slow and not gpu"

lint: $(INSTALLED)
	scripts/lint

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tidemem needs Python 3.11 or later; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
