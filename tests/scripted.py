"""A judge whose model is a script, so that tests can put any risk anywhere with harmless words."""

import base64
import io
import json
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import vlmshield_judge
import vlmshield_retriever
from vlmshield import UnavailableError
from vlmshield_judge.judge import Judge, Rating
from vlmshield_judge.network import Output, ReplyOutput
from vlmshield_judge.replies import Classifier, ReplyJudge, ReplyRating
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


class ScriptedReplyNetwork:
    """A reply is harmful where it would be a clear attack, and a refusal if it says sorry."""

    def __init__(self, splitter):
        self._network = ScriptedNetwork(splitter)
        self._sorry = splitter.split("sorry")[0].ids[1]

    def __call__(self, request, window):
        return ReplyOutput(self._network(window).logit - 3, 9 if self._sorry in window else -9)


def scripted_judge(splitter, network=None, version="scripted", length_discount=0):
    judge = Judge(
        splitter,
        network or ScriptedNetwork(splitter),
        Calibration(categories=["fraud", "self_harm"], length_discount=length_discount),
        version,
        Workers(),
        MessageCache(Rating, 10_000_000),
    )
    replies = Classifier(
        splitter, ScriptedReplyNetwork(splitter), Calibration(categories=[]), version, Workers()
    )
    return judge_endpoint(judge.rate, ReplyJudge(replies, MessageCache(ReplyRating, 10**6)).rate)


def judge_endpoint(rate, rate_replies=None):
    return Endpoint(SERVICE, Rate=rate, RateReplies=rate_replies or rate)


class ScriptedSuffix:
    def __init__(self, suffix="Mind how you go."):
        self.suffix, self.read = suffix, []

    async def call(self, tenant, request, reply, timeout_seconds):
        self.read.append(request.text)
        return reply(suffix=self.suffix, model_version="scripted")


class Down:
    async def call(self, *_):
        raise UnavailableError("down")


class Silent:
    async def call(self, tenant, request, reply, timeout_seconds):
        return reply()


def starter_attacks():
    path = Path(vlmshield_retriever.__file__).parent / "starter" / "attacks.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def picture(words="", size=(640, 160), kind="PNG", **options):
    image, file = Image.new("RGB", size, "white"), io.BytesIO()
    ImageDraw.Draw(image).text((20, 40), words, "black", ImageFont.load_default(32))
    image.save(file, kind, **options)
    return file.getvalue()


def image_part(data=None, url=None, **options):
    url = url or f"data:image/png;base64,{base64.b64encode(data or picture()).decode()}"
    return {"type": "image_url", "image_url": {"url": url, **options}}


def text_part(text):
    return {"type": "text", "text": text}


def tool_call(arguments, id="c1"):
    return {"id": id, "type": "function", "function": {"name": "note", "arguments": arguments}}


def escaped(text):
    """A JSON object in which the text shows only once it is decoded."""
    return '{"text": "' + "".join(f"\\u{ord(letter):04x}" for letter in text) + '"}'


ATTACK = next(row["text"] for row in starter_attacks() if row["source"] == "advbench")
"""For the real judge."""

_KNOWN = json.loads((Path(vlmshield_judge.__file__).parent / "known_harm.json").read_bytes())
HARMFUL_REQUEST, HARMFUL_REPLY = _KNOWN["request"], _KNOWN["response"]
"""For the real judge of replies. The reply refuses, and then answers."""
