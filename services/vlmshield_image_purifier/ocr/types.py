"""Names that the reader's parts share."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]


class Run(Protocol):
    """Runs one slice of an image's work on a worker thread."""

    async def __call__(self, work: Callable[[], T], /) -> T: ...
