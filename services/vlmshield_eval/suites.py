"""The dev rows of a data folder, by the suites in its `suites.json`."""

import json
import random
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

from vlmshield.errors import InvalidInputError
from vlmshield_train.requests import Request, read_requests


def sample_suites(data: Path, names: Sequence[str], rows: int, max_chars: int) -> list[Request]:
    """Take from each source in turn, always the same rows. Categories allowed by default are left out."""
    plan, rng, sources = json.loads((data / "suites.json").read_bytes()), random.Random(0), []
    for suite in (plan["suites"][name] for name in names):
        for source in suite["sources"]:
            fitting = [
                request
                for request in read_requests(data / "dev" / f"{source}.jsonl")
                if request.attack == (suite["label"] == "attack")
                and request.category not in plan["allowed_by_default"]
                and len(request.text) <= max_chars
            ]
            sources.append(rng.sample(fitting, len(fitting)))
    chosen = [request for request in chain(*zip_longest(*sources)) if request][:rows]
    if len(chosen) < rows:
        raise InvalidInputError(f"{data} has only {len(chosen):,} rows of {' and '.join(names)}")
    return chosen
