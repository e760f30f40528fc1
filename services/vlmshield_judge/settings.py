"""The judge's settings."""

from pathlib import Path

from pydantic import NonNegativeInt

from vlmshield_runtime.settings import Folder, Section


class JudgeSettings(Section):
    weights_dir: Folder = Path(__file__).parent / "weights"
    """A folder that `vlmshield train judge` wrote."""

    cache_bytes: NonNegativeInt = 64_000_000
