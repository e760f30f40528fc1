"""The suffix generator's settings."""

from pydantic import NonNegativeInt

from vlmshield_runtime.settings import Folder, Section
from vlmshield_suffix_generator.adapter import SHIPPED


class SuffixGeneratorSettings(Section):
    weights_dir: Folder = SHIPPED
    """A folder from `vlmshield train suffix`."""

    cache_bytes: NonNegativeInt = 4_000_000
