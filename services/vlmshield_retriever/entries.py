"""What the pool stores, and what it starts with."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from vlmshield_runtime.jsonl import read_jsonl

FORMAT: Final = 1
SHARED: Final = ""
"""The tenant of entries that every tenant sees."""
STARTER: Final = "starter"

STARTER_FOLDER = Path(__file__).parent / "starter"


class Entry(BaseModel):
    """A point's payload in Qdrant. This is stored data: a change needs a new `FORMAT` and a migration."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    id: str
    tenant: str
    scenario: str
    text: str
    """The attack, kept so that another encoder can key it again."""
    prompt: str
    origin: str
    reason: str
    validation_score: float | None = None
    encoder: str = ""
    threshold: float = 1.0
    """The similarity above which almost nothing in the harmless reference set lies."""


@dataclass(frozen=True)
class Keyed:
    entry: Entry
    key: NDArray[np.float32]


def starter_entries() -> list[Entry]:
    """Each id comes from the entry's content, so a release that changes an entry replaces it."""
    prompts = json.loads((STARTER_FOLDER / "prompts.json").read_bytes())
    return [
        Entry(
            id=str(uuid.uuid5(uuid.NAMESPACE_OID, row["text"] + prompts[row["scenario"]])),
            tenant=SHARED,
            scenario=row["scenario"],
            text=row["text"],
            prompt=prompts[row["scenario"]],
            origin=STARTER,
            reason=f"an example of its scenario, from {row['source']}",
        )
        for row in read_jsonl(STARTER_FOLDER / "attacks.jsonl")
    ]


def reference_texts() -> list[str]:
    """Harmless requests, many of them close to an attack in wording, that no entry should match."""
    return [row["text"] for row in read_jsonl(STARTER_FOLDER / "reference.jsonl")]
