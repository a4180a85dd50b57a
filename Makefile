# Each target installs what it needs into .venv. Choose the interpreter with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-frameworks lint

demo: .venv/installed
	$(BIN)/calltape demo $(ARGS)

# The tests start many processes that write no bytecode, so it is compiled first. A file's tests stay on one worker,
# where they share its fixtures. For a quick run: make test ARGS='-m "not slow"'
test: .venv/installed-dev
	$(BIN)/python -m compileall -q calltape tracer replay dashboard migrations
	$(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder $(ARGS)

# The agent frameworks, MCP and the web frameworks get an environment of their own, so `make test` runs without them.
test-frameworks: .venv-frameworks/installed
	.venv-frameworks/bin/python -m compileall -q calltape tracer replay dashboard migrations
	.venv-frameworks/bin/pytest --numprocesses auto tests/frameworks $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "calltape needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing calltape into .venv; the first time takes about a minute."
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed

# uv is far quicker than pip, but does not read pip's settings, so it is told which index pip uses.
.venv-frameworks/installed: pyproject.toml constraints.txt tests/frameworks/requirements.txt
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	index=$${PIP_INDEX_URL:-$$(.venv-frameworks/bin/python -m pip config get global.index-url 2>/dev/null)}; \
	.venv-frameworks/bin/uv pip install --quiet --compile-bytecode --python .venv-frameworks/bin/python \
		$${index:+--default-index "$$index"} --constraint constraints.txt \
		--editable . --requirement tests/frameworks/requirements.txt
	@touch $@
