PYTHON ?= python3
VENV ?= .venv
PINS ?= --constraint constraints.txt
BIN := $(VENV)/bin
READY := $(VENV)/.installed
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check $(PINS)

# The tests start hundreds of processes, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest lint format bench stubs

demo: $(READY)
	$(BIN)/nightgate demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The server uses a private layer of grpcio, so this also tries the series beyond our bound.
test-newest:
	rm -rf .venv-newest
	$(MAKE) VENV=.venv-newest PINS= .venv-newest/.installed
	.venv-newest/bin/pip install --quiet --upgrade grpcio grpcio-health-checking grpcio-reflection
	.venv-newest/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: $(READY)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(READY)
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks.serving

stubs: $(READY)
	$(BIN)/python -m grpc_tools.protoc -Iproto --python_out=proto --pyi_out=proto proto/nightgate_proto/*.proto
	$(BIN)/python -m grpc_tools.protoc -Iproto --include_imports \
		--descriptor_set_out=clients/python/nightgate_client/protos.binpb proto/nightgate_proto/*.proto

$(READY): pyproject.toml clients/python/pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[dev]' --editable clients/python
	touch $@
