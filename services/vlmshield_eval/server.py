"""A real `vlmshield serve` in a process of its own."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vlmshield.errors import SetupError

COMMAND = (sys.executable, "-m", "vlmshield_cli")
_READY = "vlmshield is serving"


@dataclass(frozen=True)
class Server:
    address: str
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def base_url(self) -> str:
        """For OpenAI's clients."""
        return str(re.findall(r"base URL (\S+)", self.log.read_text(errors="replace"))[0])


@contextmanager
def running_server(*arguments: str, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Serve on a free loopback port, with an empty data folder unless `env` names one."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "server.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*COMMAND, "serve", "--grpc-port", "0", "--http-port", "0", *arguments],
                env={**os.environ, "VLMSHIELD_DATA_DIR": scratch, **(env or {})},
                stdout=output,
                stderr=output,
            )
        with process:
            try:
                yield Server(_await_address(process, log), process, log)
            finally:
                process.terminate()


def _await_address(process: subprocess.Popen[bytes], log: Path) -> str:
    while process.poll() is None:
        for line in log.read_text(errors="replace").splitlines(keepends=True):
            if _READY in line and line.endswith("\n"):
                return line.split()[-1]
        time.sleep(0.02)
    raise SetupError(f"the server did not start: {log.read_text(errors='replace')}")
