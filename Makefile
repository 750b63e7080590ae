PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --prefer-binary --constraint constraints.txt --editable

# Without cached bytecode, each subprocess of the tests would compile the whole package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint examples check-python

demo: .venv/.product
	$(BIN)/fitbrief demo -o out

test: .venv/.tools
	$(BIN)/python -m pytest -n auto --dist worksteal -rs

lint: .venv/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict --num-workers auto
	$(BIN)/lint-imports

# The README's pictures and the case studies' PDFs. Needs pdftoppm, from Poppler.
examples: .venv/.product
	$(BIN)/python docs/examples/refresh.py

# Fails at once if .venv, or the interpreter that would create it, is older than .python-version.
check-python:
	@required=$$(cat .python-version); python=$$(command -v $(BIN)/python || echo $(PYTHON)); \
	$$python -c "import sys; sys.exit(sys.version_info[:2] < tuple(map(int, '$$required'.split('.'))))" || { \
	  echo "fitbrief needs Python $$required or later, but $$python is $$($$python -V 2>&1)."; \
	  echo "Install it, remove any .venv, and run: make PYTHON=python$$required $(MAKECMDGOALS)"; exit 1; }

$(BIN)/python: | check-python
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[test,lint]'
	touch $@ .venv/.product
