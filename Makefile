# `make demo` and `make test` set up their own environment in .venv.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --editable

.PHONY: demo test test-slow bench bench-training

demo: .venv/has-train
	$(BIN)/nimbert finetune examples/tickets-train.csv --out demo-model --overwrite
	$(BIN)/nimbert evaluate demo-model examples/tickets-test.csv
	echo "I was charged twice for one order" | $(BIN)/nimbert predict demo-model

test: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: .venv/has-dev
	$(BIN)/pytest -q -m slow

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.engine $(ARGS)

bench-training: .venv/has-bench
	$(BIN)/python -m benchmarks.training.speed $(ARGS)

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
