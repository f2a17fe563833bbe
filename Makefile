# Each target builds .venv first. They need Python 3.11 to 3.13 and a C++17 compiler.

PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8
NATIVE := CMakeLists.txt $(shell find native -type f)

# Containers often set this, and then every command compiles the editable sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all bench lint clean

demo: .venv/built
	$(BIN)/tokexp -m experiment=demo

test: .venv/with-test
	$(PYTEST) -m "not slow"

test-slow: .venv/every-extra
	$(PYTEST) -m slow

test-all: .venv/every-extra
	$(PYTEST)

# BENCH=cells runs one of them.
bench: .venv/with-bench .venv/every-extra
	$(BIN)/python tests/benchmarks/harness.py $(BENCH)

# mypy reads the types of PyTorch, which the probes import.
lint: .venv/every-extra .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist

.venv/tools: constraints.txt
	@test -n "$(PYTHON)" || { echo "tokexp needs Python 3.11 to 3.13. Name one: make PYTHON=/path/to/python"; exit 2; }
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1' 'setuptools>=70.1' scikit-build-core pybind11 cmake ninja
	@touch $@

# The build folder is kept, so that an extra or a changed C++ file does not recompile everything.
EDITABLE := PATH="$(CURDIR)/$(BIN):$$PATH" $(INSTALL) --no-build-isolation --config-settings build-dir=build/editable --editable

.venv/built: .venv/tools pyproject.toml $(NATIVE)
	$(EDITABLE) .
	@touch $@

.venv/with-%: .venv/tools pyproject.toml $(NATIVE)
	$(EDITABLE) '.[all]' --group $*
	@touch $@ .venv/built

# Also the extras that `all` leaves out, which bring PyTorch.
EXTRAS = $(shell $(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"], sep=",")')
.venv/every-extra: .venv/with-test
	$(EDITABLE) '.[$(EXTRAS)]' --group transformers
	@touch $@
