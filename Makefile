PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_LOADER := src/variform/loaders/c
C_FILES := $(shell find $(C_LOADER) tests/loaders -name "*.[ch]")

.PHONY: demo web-demo test test-slow lint bench
.PRECIOUS: $(VENV)/.installed-%

demo: $(VENV)/.installed-demo
	$(BIN)/python examples/rank_sentences.py

web-demo: $(VENV)/.installed-demo
	$(BIN)/python examples/web_search/serve.py

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --dist worksteal

test-slow: $(VENV)/.installed-dev $(VENV)/.installed-bench
	$(BIN)/python -m pytest -m slow

lint: $(VENV)/.installed-dev node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/clang-tidy --quiet $(C_LOADER)/variform.c $(C_LOADER)/example.c -- -std=c99
	node_modules/.bin/biome ci --error-on-warnings
	node_modules/.bin/tsc

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks race

# Installs the package with one of its extras, again whenever the dependencies change.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

node_modules: package.json
	npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Variform needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
