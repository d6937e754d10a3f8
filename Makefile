PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/installed

.PHONY: demo test test-vm test-peers soak bench lint generate lock

demo: $(VENV)
	@$(BIN)/haulout demo

# Tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile the source again.
test: $(VENV)
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

test-vm: $(VENV)
	setpriv --pdeathsig KILL $(BIN)/python -m tests.vm $(SCENARIO)

# The peers listen on every interface, so they get a network with only loopback, where nothing can be fetched.
# The kernel ends a PID namespace with its first process, and that ends with make.
test-peers: $(VENV)
	$(BIN)/python -m compileall -q src
	$(BIN)/python -c 'from haulout.sandbox.binaries import binary; binary("etcd")'
	setpriv --pdeathsig KILL unshare --map-root-user --net --pid --kill-child --mount-proc sh -ec \
		'ip link set lo up; $(BIN)/pytest --verbose tests/peers$(PEER:%=/test_%.py)'

soak: $(VENV)
	$(BIN)/python -m tests.simulation --sweeps
	$(BIN)/python -m tests.simulation --runs 100000

bench: $(VENV)
	$(BIN)/python -m benchmarks

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/generate.py --check

generate: $(VENV)
	$(BIN)/python tools/generate.py

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev -o requirements.lock

$(VENV): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --requirement requirements.lock --editable .
	@touch $@
