"""Other people's programs that the tests and benchmarks run. `make tools` installs them."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from vlmshield.errors import SetupError

LITELLM_KEY = f"sk-{secrets.token_hex(32)}"

_START_SECONDS = 180


def find_tool(name: str) -> str:
    folders = [*map(str, Path(".tools").absolute().glob("*/bin")), os.environ.get("PATH", "")]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise SetupError(f"{name} is not installed; run `make tools`")


@contextmanager
def running_litellm(config: Path, env: Mapping[str, str]) -> Iterator[str]:
    """Run a LiteLLM proxy on a free loopback port, and yield its base URL."""
    port = _free_port()
    command = [find_tool("litellm"), "--config", str(config), "--host", "127.0.0.1"]
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*command, "--port", str(port), "--telemetry", "False"],
            env={**os.environ, **offline, "LITELLM_MASTER_KEY": LITELLM_KEY, **env},
            stdout=log,
            stderr=log,
        ) as process,
    ):
        try:
            if not _answers(process, f"http://127.0.0.1:{port}/health/liveliness"):
                log.seek(0)
                raise SetupError(f"LiteLLM did not start: {log.read().decode(errors='replace')}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@contextmanager
def running_triton(repository: Path) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Run NVIDIA's server on loopback, with this Python's packages. Yield its gRPC address."""
    server = Path(find_tool("tritonserver")).resolve()
    home, grpc_port, http_port = server.parent.parent, _free_port(), _free_port()
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    stub = home / "python_backend_stubs" / version / "triton_python_backend_stub"
    shutil.copy(stub, home / "backends" / "python")
    options = {
        "model-repository": repository,
        "backend-directory": home / "backends",
        "grpc-address": "127.0.0.1",
        "grpc-port": grpc_port,
        "http-address": "127.0.0.1",
        "http-port": http_port,
        "allow-metrics": "false",
        "exit-timeout-secs": 1,
    }
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": sysconfig.get_path("purelib"),
        "LD_LIBRARY_PATH": str(sysconfig.get_config_var("LIBDIR")),
    }
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [server, *(f"--{name}={value}" for name, value in options.items())],
            env={**os.environ, **env},
            stdout=log,
            stderr=log,
        ) as process,
    ):
        try:
            if not _answers(process, f"http://127.0.0.1:{http_port}/v2/health/ready"):
                log.seek(0)
                raise SetupError(f"Triton did not start: {log.read().decode(errors='replace')}")
            yield f"127.0.0.1:{grpc_port}", process
        finally:
            process.terminate()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _answers(process: subprocess.Popen[bytes], url: str) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return True
        time.sleep(0.1)
    return False
