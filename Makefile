PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
# The system's certificates, unlike uv's own, include a company proxy's.
SYNC := UV_SYSTEM_CERTS=1 UV_PROJECT_ENVIRONMENT=.venv $(BIN)/uv sync --locked --inexact

.PHONY: install demo local tools test lint protos bench quality

install: .venv/.server

demo: install
	$(BIN)/vlmshield demo

local: .venv/.everything
	$(BIN)/vlmshield serve --upstream hf:HuggingFaceTB/SmolVLM-256M-Instruct

# Other people's programs. Without them, `make test` skips the tests that run them.
tools: .tools/litellm/bin/litellm .tools/conda/bin/grpcurl .tools/triton/bin/tritonserver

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

bench: .venv/.everything .tools/litellm/bin/litellm
	$(BIN)/python -m vlmshield_eval.bench
	$(BIN)/python -m vlmshield_eval.bench.proxy
	$(BIN)/python -m vlmshield_eval.bench.bluesuffix

quality: .venv/.everything
	$(BIN)/python -m vlmshield_eval.gate $(DATA)
	$(BIN)/python -m vlmshield_eval.replies $(DATA)

# In an environment of its own, since its pins conflict with ours.
.tools/litellm/bin/litellm: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/litellm
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python .tools/litellm 'litellm[proxy]==1.108.36'

.tools/conda/bin/grpcurl:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/conda --channel conda-forge \
		grpcurl $(if $(shell command -v go),,go-nocgo)

# This wheel holds NVIDIA's own server, for Linux. Its Python dependencies are not needed.
.tools/triton/bin/tritonserver: | $(BIN)/uv
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps \
		--link-mode copy --target .tools/triton/wheel nvidia-pytriton==0.7.0
	mkdir -p $(@D)
	ln -sf ../wheel/pytriton/tritonserver/bin/tritonserver $@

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
