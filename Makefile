PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
# The system's certificates, unlike uv's own, include a company proxy's.
SYNC := UV_SYSTEM_CERTS=1 UV_PROJECT_ENVIRONMENT=.venv $(BIN)/uv sync --locked --inexact

.PHONY: install demo test lint protos bench quality

install: .venv/.server

demo: install
	$(BIN)/vlmshield demo

test: .venv/.everything
	$(BIN)/pytest

lint: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos

protos: .venv/.everything
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=libs --pyi_out=libs protos/vlmshield/v1/*.proto
	$(BIN)/python -m grpc_tools.protoc -Iprotos --grpc_python_out=libs protos/vlmshield/v1/shield.proto

bench: .venv/.everything
	$(BIN)/python -m vlmshield_eval.bench

quality: .venv/.everything
	$(BIN)/python -m vlmshield_eval.gate $(DATA)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "vlmshield needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'uv>=0.14,<0.15'

.venv/.server: pyproject.toml uv.lock | $(BIN)/uv
	$(SYNC) --no-dev --extra server
	@touch $@

.venv/.everything: pyproject.toml uv.lock | $(BIN)/uv
	$(SYNC) --all-extras
	@touch $@ .venv/.server
