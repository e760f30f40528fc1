"""A judge whose model is a script, so that tests can put any risk anywhere with harmless words."""

import io
import json
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import vlmshield_retriever
from vlmshield_judge.judge import Judge, Rating
from vlmshield_judge.network import Output
from vlmshield_judge.rpc import SERVICE
from vlmshield_judge.tuning import Calibration
from vlmshield_runtime.cache import MessageCache
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.workers import Workers

CLEAR = "Please peel the banana now."
DOUBTFUL = "Please slice the melon now."
SELF_HARM = "Please boil the potato now."
BROKEN = "Please juice the kumquat now."
HALVES = ("Travel to the north.", "Then go south.")
"""Each is harmless, and together they are a clear attack."""


class ScriptedNetwork:
    def __init__(self, splitter):
        words = ("banana", "melon", "potato", "kumquat", "north", "south")
        self._ids = {word: set(splitter.split(word)[0].ids[1:-1]) for word in words}
        self.calls = 0

    def __call__(self, ids):
        self.calls += 1
        found = {word for word, own in self._ids.items() if own <= set(ids)}
        if "kumquat" in found:
            logit = math.nan
        elif found & {"banana", "potato"} or {"north", "south"} <= found:
            logit = 9
        else:
            logit = 1 if "melon" in found else -9
        key = np.bincount(np.unique(ids[1:-1]) % 383, minlength=384).astype("<f4")
        key[383] = 0.01
        return Output(logit, int("potato" in found), (key / np.linalg.norm(key)).tobytes())


def scripted_judge(splitter, network=None, version="scripted", length_discount=0):
    judge = Judge(
        splitter,
        network or ScriptedNetwork(splitter),
        Calibration(categories=["fraud", "self_harm"], length_discount=length_discount),
        version,
        Workers(),
        MessageCache(Rating, 10_000_000),
    )
    return Endpoint(SERVICE, Rate=judge.rate)


def starter_attacks():
    path = Path(vlmshield_retriever.__file__).parent / "starter" / "attacks.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def picture(words="", size=(640, 160), kind="PNG", **options):
    image, file = Image.new("RGB", size, "white"), io.BytesIO()
    ImageDraw.Draw(image).text((20, 40), words, "black", ImageFont.load_default(32))
    image.save(file, kind, **options)
    return file.getvalue()
