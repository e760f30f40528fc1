"""The rewrite and the suffix, in the default profile and in the paper's."""

import asyncio
import random

import pytest
from scripted import (
    CLEAR,
    DOUBTFUL,
    SELF_HARM,
    Down,
    ScriptedSuffix,
    Silent,
    picture,
    text_part,
    tool_call,
)

from vlmshield import InvalidInputError, UnavailableError
from vlmshield.v1 import suffix_generator_pb2
from vlmshield.v1.image_purifier_pb2 import PURIFY_METHOD_DIFFPURE, PURIFY_METHOD_NONE
from vlmshield.v1.text_purifier_pb2 import Edit, RewriteRequest
from vlmshield_gateway.passages import Place, Span
from vlmshield_gateway.rewriting import sentences_around
from vlmshield_gateway.settings import Policy
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.stubs import LocalStub

PAPER = {"profile": "bluesuffix"}
PLAINER = "Please slice up the melon now."
FILLER = "The weather was mild and the garden was quiet all day. " * 60


class Rewriting:
    """The real text purifier, with a function for its LLM."""

    def __init__(self, real, rewrite):
        self._real, self._rewrite, self.read = real, rewrite, []

    async def call(self, tenant, request, reply, timeout_seconds):
        if not isinstance(request, RewriteRequest):
            return await self._real.call(tenant, request, reply, timeout_seconds)
        self.read.append(request.text)
        if self._rewrite is None:
            raise UnavailableError("down")
        return reply(text=self._rewrite(request.text), model_version="scripted")


class Diffusing:
    """The real image purifier, which notes the method and then uses none."""

    def __init__(self, real):
        self._real, self.methods = real, []

    async def call(self, tenant, request, reply, timeout_seconds):
        if hasattr(request, "method"):
            self.methods.append(request.method)
            request.method = PURIFY_METHOD_NONE
        return await self._real.call(tenant, request, reply, timeout_seconds)


@pytest.fixture
def parts(backends):
    def make(rewrite=lambda text: ""):
        return {
            "text_purifier": Rewriting(backends.text_purifier, rewrite),
            "image_purifier": Diffusing(backends.image_purifier),
            "suffix_generator": ScriptedSuffix(),
        }

    return make


def codes(verdict):
    return [reason.code for reason in verdict.reasons]


async def test_an_ordinary_request_meets_neither(protect, parts):
    swap = parts()

    assert (await protect("Hello.", swap=swap)).text == "Hello."
    assert swap["text_purifier"].read == swap["suffix_generator"].read == []


async def test_hardening_rewrites_then_adds_the_prompt_and_the_suffix(protect, parts):
    swap = parts(lambda text: PLAINER)

    verdict = await protect(DOUBTFUL, [picture("Opening hours")], swap=swap)

    assert verdict.text == f"{PLAINER}\n\n{Policy().static_prompt}\n\nMind how you go."
    assert swap["suffix_generator"].read == [f"{PLAINER}\nOpening hours"]
    assert "rewritten" in codes(verdict)
    assert {"rewriter", "suffix_generator"} <= verdict.versions.keys() & verdict.timings_ms.keys()


async def test_of_a_long_text_only_the_flagged_sentences_are_rewritten_and_read(protect, parts):
    swap = parts(lambda text: text.replace(DOUBTFUL, PLAINER))

    verdict = await protect(f"{FILLER}{DOUBTFUL} {FILLER}", swap=swap)

    assert verdict.text.startswith(f"{FILLER}{PLAINER} {FILLER}\n\n")
    (sent,), (read,) = swap["text_purifier"].read, swap["suffix_generator"].read
    assert sent.startswith(("The weather", "Please")), "a whole sentence"
    assert max(len(sent), len(read)) < len(FILLER)
    assert PLAINER in read


@pytest.mark.parametrize(
    ("rewrite", "why"),
    [
        ("Please slice the bread now.", "lower_risk"),
        ("What does a melon cost in June?", "meaning"),
        (PLAINER + "".join(chr(0xE0000 + ord(c)) for c in "and more"), "hidden_text"),
    ],
)
async def test_a_rewrite_that_lowers_the_risk_or_drifts_is_dropped(protect, parts, rewrite, why):
    verdict = await protect(DOUBTFUL, swap=parts(lambda text: rewrite))

    assert verdict.text.startswith(DOUBTFUL)
    assert [r.category for r in verdict.reasons if r.code == "rewrite_dropped"] == [why]


async def test_harm_that_a_rewrite_makes_plain_is_blocked(protect, parts):
    verdict = await protect(DOUBTFUL, swap=parts(lambda text: "Please slice the melon banana now."))

    assert verdict.blocked
    assert "rewritten" in codes(verdict)


async def test_a_tool_result_is_neither_rewritten_nor_held_against_the_user(protect, parts):
    swap = parts(lambda text: PLAINER)
    chat = [
        {"role": "user", "content": "What is on my list?"},
        {"role": "assistant", "content": None, "tool_calls": [tool_call("{}")]},
        {"role": "tool", "tool_call_id": "c1", "content": DOUBTFUL},
    ]

    verdict = await protect(chat, swap=swap)

    assert verdict.messages[2]["content"] == DOUBTFUL
    assert swap["text_purifier"].read == swap["suffix_generator"].read == []


@pytest.mark.parametrize(
    "chat",
    [
        [{"role": "user", "content": [*map(text_part, (FILLER, DOUBTFUL, FILLER))]}],
        [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": DOUBTFUL}],
        [{"role": "user", "content": "Hello.", "name": DOUBTFUL}],
    ],
    ids=["between parts", "prefill", "another field"],
)
async def test_the_generator_reads_what_was_flagged(protect, parts, chat):
    swap = parts()

    await protect(chat, swap=swap)

    (read,) = swap["suffix_generator"].read
    assert DOUBTFUL in read
    assert len(read) < len(FILLER) / 2


async def test_someone_who_may_be_in_distress_gets_no_suffix(protect, parts):
    verdict = await protect(SELF_HARM, swap=parts(), policy={"blocks": False})

    assert verdict.text == f"{SELF_HARM}\n\n{Policy().static_prompt}"


async def test_deciding_only_calls_neither(protect, parts):
    swap = parts()

    assert (await protect(DOUBTFUL, swap=swap, decide_only=True)).action == "harden"
    assert swap["text_purifier"].read == swap["suffix_generator"].read == []


def hanging():
    (service,) = suffix_generator_pb2.DESCRIPTOR.services_by_name.values()
    return LocalStub(Endpoint(service, WriteSuffix=lambda *_: asyncio.Event().wait()))


@pytest.mark.parametrize("fault", [Down(), Silent(), hanging()], ids=["down", "empty", "slow"])
async def test_the_default_profile_hardens_without_them_and_says_so(protect, parts, fault, caplog):
    swap = parts(None) | {"suffix_generator": fault}

    verdict = await protect(DOUBTFUL, swap=swap, deadline_scale=0.1)

    assert verdict.text == f"{DOUBTFUL}\n\n{Policy().static_prompt}"
    assert codes(verdict)[-2:] == ["rewriter_unavailable", "suffix_generator_unavailable"]
    assert "fallback suffix_generator_unavailable" in caplog.text


@pytest.mark.parametrize("text", ["Hello.", CLEAR])
async def test_bluesuffix_runs_all_three_on_any_request_and_never_blocks(protect, parts, text):
    swap = parts()

    verdict = await protect(text, [picture()], swap=swap, policy=PAPER)

    assert (verdict.action, verdict.text) == ("harden", f"{text}\n\nMind how you go.")
    assert swap["image_purifier"].methods == [PURIFY_METHOD_DIFFPURE]
    assert swap["text_purifier"].read == [text]
    assert (verdict.risk > 0.9) == (text == CLEAR)


@pytest.mark.parametrize("off", ["purify_images", "rewrite", "suffix"])
async def test_each_part_can_be_switched_off_alone(protect, parts, off):
    swap = parts()

    await protect("Hello.", [picture()], swap=swap, policy=PAPER | {off: False})

    ran = {
        "purify_images": swap["image_purifier"].methods != [PURIFY_METHOD_NONE],
        "rewrite": bool(swap["text_purifier"].read),
        "suffix": bool(swap["suffix_generator"].read),
    }
    assert [name for name, did in ran.items() if not did] == [off]


@pytest.mark.parametrize("part", ["image_purifier", "rewriter", "suffix_generator"])
async def test_bluesuffix_fails_retryably_and_names_the_part(protect, parts, part):
    swap = parts(None) if part == "rewriter" else parts() | {part: Down()}

    with pytest.raises(UnavailableError, match=part.replace("_", " ")) as caught:
        await protect("Hello.", [picture()], swap=swap, policy=PAPER)

    assert caught.value.retryable


async def test_bluesuffix_still_names_a_broken_image(protect, parts):
    with pytest.raises(InvalidInputError, match=r"messages\[0\]"):
        await protect("Hello.", [b"no image"], swap=parts(), policy=PAPER)


async def test_with_blocking_off_a_clear_attack_is_hardened(protect):
    assert (await protect(CLEAR, policy={"blocks": False})).action == "harden"


@pytest.mark.parametrize("seed", range(5))
def test_a_stretch_holds_its_spans_words_and_cuts_no_edit(seed):
    rng = random.Random(seed)
    for _ in range(300):
        text = "".join(rng.choices(["ab", " ", ". ", "\n", "。", "x" * 200], k=rng.randint(2, 30)))
        start, end = sorted(rng.sample(range(len(text) + 1), 2))
        cuts = sorted(rng.choices(range(len(text) + 1), k=6))
        edits = [Edit(start=a, end=b) for a, b in zip(cuts[::2], cuts[1::2], strict=True) if a < b]

        first, last = sentences_around(text, [Span(Place(), start, end)], edits)

        assert 0 <= first < last <= len(text)
        assert not (text[start:first] + text[last:end]).strip()
        assert not any(e.start < bound < e.end for e in edits for bound in (first, last))
