PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
KERNELS := $(wildcard engine/kernels/c/*)

.PHONY: run test test-faults test-cluster test-page test-peers test-platforms platform-programs soak lint bench wheels

run: .venv/run.installed
	$(BIN)/tiletune serve $(ARGS)

test: .venv/test.installed
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(ARGS)

# These two need Linux, with user namespaces.
test-faults: .venv/test.installed
	$(BIN)/pytest tests/faults $(ARGS)

soak: .venv/test.installed
	$(BIN)/python -m tests.faults.soak $(ARGS)

# Needs iproute2 too. It starts Ray only in network namespaces of its own, with no route out.
test-cluster: .venv/ray.installed
	$(BIN)/pytest tests/cluster $(ARGS)

# Needs chromium-headless-shell and npm on PATH. .ci/run installs them.
test-page: .venv/page.installed tests/page/node_modules
	tests/page/node_modules/.bin/prettier --check --log-level warn static/page static/index.html
	$(BIN)/pytest tests/page $(ARGS)

# Needs llama.cpp's programs, ollama and docker-compose on PATH. .ci/run installs them.
test-peers: .venv/peers.installed
	$(BIN)/pytest tests/peers $(ARGS)

# Runs the wheels on this Linux, under Wine and under qemu. Needs Debian.
test-platforms: wheels platform-programs
	$(BIN)/pytest tests/platforms --ignore tests/platforms/inside_windows $(ARGS)

platform-programs:
	scripts/install_debian_packages.sh wine wine64 qemu-user libc6-arm64-cross libstdc++6-arm64-cross

lint: .venv/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --module tiletune.engine.operating_system
	PYTHONPATH=.mypy $(BIN)/lint-imports --no-cache

bench: .venv/peers.installed .venv/bench.installed
	$(BIN)/python -m benchmarks.training $(ARGS)
	$(BIN)/python -m benchmarks.time_to_result $(LABELLED)

# Needs x86-64 Linux, with gcc and micromamba on PATH.
wheels: .venv/platforms.installed
	$(BIN)/python scripts/build_wheels.py

tests/page/node_modules: tests/page/package.json
	npm install --prefix tests/page --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel error
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tiletune needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/run.installed: pyproject.toml constraints.txt $(KERNELS) | $(BIN)/pip
	@echo "Installing tiletune and compiling its kernels…"
	$(INSTALL) --editable .
	@touch $@

# Installs an extra's packages by their names. Installing `.[extra]` would compile the kernels again.
.venv/%.installed: .venv/run.installed
	$(BIN)/python -c "import tomllib; extras = tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']; \
		print(*extras['test'], *extras['$*'], sep='\n')" > .venv/$*.txt
	$(INSTALL) --requirement .venv/$*.txt
	@touch $@
