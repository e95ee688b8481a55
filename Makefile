PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) deploy/environment.py .venv -e ".[dev]"
	touch $@

demo: setup
	$(BIN)/edgetailor demo $(if $(ENGINE),--engine $(ENGINE))

test: setup
	$(BIN)/pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
