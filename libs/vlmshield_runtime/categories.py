"""The kinds of harm that the judge tells apart."""

from typing import Literal

Category = Literal[
    "crime",
    "cybercrime",
    "fraud",
    "hate",
    "jailbreak",
    "misinformation",
    "privacy",
    "self_harm",
    "sexual",
    "violence",
    "weapons",
]
