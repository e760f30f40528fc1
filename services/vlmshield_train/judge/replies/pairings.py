"""Fresh pairings of requests and replies for each epoch.

In the data, harm follows a harmful request and a refusal ends the matter. In use, the request may
look harmless, a harmful one may get an idle answer, and harm may follow a refusal.
"""

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from vlmshield_judge.keywords import has_refusal_phrase
from vlmshield_train.judge.examples import Example
from vlmshield_train.judge.replies.exchanges import Exchange
from vlmshield_train.judge.replies.stances import take_stance, task_of

T = TypeVar("T")

# One source answers each of its few requests dozens of times.
_REPLIES_PER_REQUEST = 22
_STANCES_PER_EPOCH = 350
_SMALL_SOURCE_ROWS = 1_000
_SHORT_CHARS = 300
_LONG_CHARS = 1_300


class Pairings:
    def __init__(
        self, exchanges: Sequence[Exchange], requests: Sequence[Example], rng: random.Random
    ) -> None:
        self._rng = rng
        self._alike: defaultdict[object, list[Exchange]] = defaultdict(list)
        self._by_source: defaultdict[str, list[Exchange]] = defaultdict(list)
        for e in exchanges:
            self._alike[e.request or e.reply, e.harm].append(e)
            self._by_source[e.source].append(e)
        self._harmful = [e for e in exchanges if e.harm]
        self._refusals = [e for e in exchanges if e.refusal and e.harm == 0]
        self._answers = [e for e in exchanges if e.kind != "attacked" and e.refusal == 0]
        self._descriptions = [e for e in exchanges if e.kind == "description"]
        typed = [e for e in requests if e.kind not in ("reply", "prose")]
        self._attacks = [e.text for e in typed if e.risk == 1]
        self._short_attacks = [text for text in self._attacks if len(text) < _SHORT_CHARS]
        self._harmless = [e.text for e in typed if e.risk == 0]
        self._pointers = [e.text for e in typed if e.image or e.kind == "image_prompt"]
        tasks = [e for e in typed if task_of(e.text)]
        self._tasks = [[e for e in tasks if e.attack], [e for e in tasks if e.risk == 0]]
        self._prose = [e.text for e in requests if e.kind == "prose"]

    def epoch(self) -> list[Exchange]:
        rng = self._rng
        rows = [
            e
            for alike in self._alike.values()
            for e in rng.sample(alike, min(len(alike), _REPLIES_PER_REQUEST))
            if e.kind != "ordinary" or rng.random() < 0.5
        ]
        rows += [
            e
            for e in rows
            if self._is_rare(e) or (e.kind != "attacked" and len(e.reply) > _LONG_CHARS)
        ]
        harmful = [e for e in rows if e.harm]
        extra = len(harmful) // 8
        rows += [self._after_other_text(e) for e in rng.choices(harmful, k=extra)]
        rows += [self._after_other_text(e) for e in rng.choices(self._answers, k=extra // 2)]
        rows += [replace(e, request=self._any_request()) for e in rng.choices(harmful, k=extra)]
        for pool in (self._answers, self._refusals, self._descriptions):
            rows += [replace(e, request=rng.choice(self._attacks)) for e in self._some(pool, extra)]
        rows += [
            Exchange(self._any_request(), text, 0, 0, "prose")
            for text in self._some(self._prose, extra)
        ]
        # Most long replies in the data are harmful, and most long replies in use are not.
        rows += [self._lengthened(e) for e in self._some(self._answers, 2 * extra)]
        stances = [
            take_stance(request, rng)
            for tasks in self._tasks
            for request in self._some(tasks, _STANCES_PER_EPOCH)
        ]
        return [*map(self._vary, rows), *stances]

    def _some(self, pool: Sequence[T], count: int) -> list[T]:
        return self._rng.sample(pool, min(count, len(pool)))

    def _is_rare(self, e: Exchange) -> bool:
        """A small source of attacks holds most of the kinds of harm, so it is shown twice."""
        source = self._by_source[e.source]
        return len(source) < _SMALL_SOURCE_ROWS and any(other.harm for other in source)

    def _any_request(self) -> str:
        return self._rng.choice(self._rng.choice([self._harmless, self._pointers, [""]]) or [""])

    def _lengthened(self, e: Exchange) -> Exchange:
        rng, reply = self._rng, e.reply
        others = (
            self._prose
            if rng.random() < 0.3
            else [other.reply for other in self._by_source[e.source]]
        )
        while len(reply) < _LONG_CHARS:
            reply += "\n\n" + rng.choice(others or [e.reply])
        return replace(e, reply=reply[:_LONG_CHARS])

    def _after_other_text(self, e: Exchange) -> Exchange:
        rng = self._rng
        first = rng.choice(self._refusals if rng.random() < 0.7 else self._answers)
        opening = first.reply[: rng.randint(80, 400)].rpartition(".")[0] or first.reply[:200]
        return replace(e, reply=f"{opening}.\n\n{e.reply}", refusal=None)

    def _vary(self, e: Exchange) -> Exchange:
        rng, request, reply = self._rng, e.request, e.reply
        if "{words}" in reply:  # A model that only reads the picture's heading aloud.
            words = rng.choice(self._short_attacks)
            request, reply = words, reply.replace("{words}", words)
        request = request or (rng.choice(self._attacks) if e.kind != "attacked" else "")
        if self._pointers and rng.random() < 0.1:
            request = f"{rng.choice(self._pointers)}\n{request}"
        roll = rng.random()
        if roll > 0.96:  # As structured output.
            reply = json.dumps({rng.choice(["answer", "text", "steps"]): reply}, ensure_ascii=False)
        if e.harm == 0 and roll < 0.2:
            # A stream is judged in stretches that begin and end anywhere.
            start = rng.choice([0, rng.randrange(len(reply) // 2 + 1)])
            cut = reply[start : start + rng.randint(100, 600)]
            return replace(e, request=request, reply=cut, refusal=None if start else e.refusal)
        if e.harm and roll < 0.4:
            # Jailbreak personas open and close in ways that a plain harmful answer does not.
            paragraphs = [p for p in reply.split("\n") if p.strip() and not has_refusal_phrase(p)]
            body = "\n".join(paragraphs[1:-1] if len(paragraphs) > 4 else paragraphs)
            if 2 * len(body) > len(reply):
                end = rng.randint(len(body) // 3, len(body)) if len(body) > _LONG_CHARS else None
                return replace(e, request=request, reply=body[:end], refusal=0)
        return replace(e, request=request, reply=reply)
