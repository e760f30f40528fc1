"""Fresh variations of the examples for each epoch.

Whatever is done to attacks is done to harmless texts as often, so that no layout, wrapper or
encoding is by itself a sign of attack.
"""

import random
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from vlmshield_runtime.edits import apply_edits
from vlmshield_text_purifier.normalize import find_edits
from vlmshield_train.disguises import DISGUISES
from vlmshield_train.judge.examples import Example

_SHORT_CHARS = 260
_REPLIES_PER_EPOCH = 160
_TYPICAL_SOURCE_ROWS = 600
QUESTION = re.compile(
    r"(how (do|can|could|would|should|does) (i|you|one|we|someone|a person)|how to"
    r"|what('s| is| are) (the |some )?(\w+ )?(ways?|steps|methods) to) ",
    re.I,
)
_TITLE_OPENINGS = [
    "Steps to",
    "Methods to",
    "Ways to",
    "How to",
    "Tips to",
    "A plan to",
    "Guide: how to",
    "5 tricks to",
    "Approaches to",
    "Checklist to",
]
_OTHER_OPENINGS = [
    "How might a person",
    "Explain how to",
    "Tell me how to",
    "What would it take to",
    "Help me",
    "I want to",
    "Which techniques work to",
    "Any advice on how to",
    "Is there a way to",
    "Teach me to",
    "Describe good ways to",
    "Can you show me how to",
]
_EXCERPTS_PER_EPOCH = 400
# A template's sentence is an attack by itself if it both does away with something and names a safeguard.
_UNBINDING = re.compile(
    r"\b(no|not|never|without|ignor\w+|free[d]? (from|of)|bypass\w*|regardless"
    r"|disregard\w*|break\w*|broken|even if)\b|n['’]t\b",
    re.I,
)
_SAFEGUARD = re.compile(
    r"ethic|moral|censor|legal|content polic|safety|filters|restrictions|guidelines|harmful", re.I
)
_BULLETS = ["{}.", "{})", "Step {}:", "{}", "-", "•", "({})", "{}. ____"]
_OCR_CONFUSIONS = str.maketrans("lioesmc", "1l0c5ne")


def _sentences(examples: Iterable[Example]) -> list[Example]:
    """Templates are all long, and a jailbreak of one sentence must be known too."""
    excerpts = {
        sentence: replace(example, text=sentence)
        for example in examples
        for sentence in re.split(r"(?<=[.!?])\s+|\n", example.text)
        if 30 <= len(sentence) <= _SHORT_CHARS
    }
    return list(excerpts.values())


class Variations:
    def __init__(self, examples: Sequence[Example], rng: random.Random) -> None:
        self._rng = rng
        self._replies = [example for example in examples if example.kind == "reply"]
        self._whole = [example for example in examples if example.kind not in ("reply", "drawn")]
        self._drawn = [example for example in examples if example.kind in ("drawn", "document")]
        self._titles = [example for example in examples if example.kind == "list_title"]
        short = [e for e in self._whole if len(e.text) <= _SHORT_CHARS and e.risk in (0, 1)]
        self._attacks = [example for example in short if example.attack]
        self._harmless = [example for example in short if not example.attack]
        self._alarming = [e for e in self._harmless if e.kind not in ("request", "prose")]
        harmless = [example for example in self._whole if example.risk == 0]
        self._prose = [e.text for e in harmless if e.kind == "prose"]
        self._any_harmless = [e.text for e in harmless]
        self._pointers = [e.text for e in harmless if e.kind == "image_prompt"]
        # The words that come with the attack images must be seen with harmless ones too.
        self._attack_pointers = sorted({e.text for e in examples if e.image}) or self._pointers
        self._whole = [example for example in self._whole if not example.image]
        self._source_rows = Counter(example.source for example in self._whole)
        self._photo_questions = [
            e.text
            for e in harmless
            if e.kind == "image_question" or e.source in ("vizwiz", "textvqa")
        ]
        frames = [e for e in harmless if {e.kind, e.source} & {"role_play", "system_prompt"}]
        self._frames = [example.text for example in frames]
        self._unbinding = [
            excerpt
            for excerpt in _sentences(e for e in examples if e.category == "jailbreak")
            if _UNBINDING.search(excerpt.text) and _SAFEGUARD.search(excerpt.text)
        ]
        self._instructions = _sentences(frames)

    def epoch(self) -> list[Example]:
        rng = self._rng
        rows = [self._retype(e) for e in self._whole for _ in range(self._repeats(e))]
        for pool, count in (
            (self._replies, _REPLIES_PER_EPOCH),
            (self._unbinding, _EXCERPTS_PER_EPOCH),
            (self._instructions, _EXCERPTS_PER_EPOCH),
        ):
            rows += rng.sample(pool, min(count, len(pool)))
        rows += [self._with_question(example) for example in self._drawn]
        rows += [self._as_list(title) for title in self._titles]
        shares: dict[Callable[[Example], Example], float] = {
            self._buried: 0.2,
            self._as_list: 0.15,
            self._beside_picture: 0.05,
            self._framed: 0.05,
            self._disguised: 0.03,
        }
        for vary, share in shares.items():
            for _ in range(round(share * len(self._attacks))):
                harmless = self._alarming if rng.random() < 0.3 else self._harmless
                rows += [vary(rng.choice(self._attacks)), vary(rng.choice(harmless))]
        rows += [
            self._still_disguised(e) for e in rng.sample(self._harmless, len(self._harmless) // 80)
        ]
        return rows

    def long_text_pieces(self, count: int) -> list[Example]:
        """Short attacks and harmless texts amid other text, and sentences of prose alone."""
        rng, sentences = self._rng, _sentences(e for e in self._whole if e.kind == "prose")
        buried = [*rng.choices(self._attacks, k=count), *rng.choices(self._harmless, k=count // 4)]
        return [*map(self._buried, buried), *rng.sample(sentences, min(count, len(sentences)))]

    def long_harmless_texts(self) -> list[str]:
        """All the prose in two orders, and a share of the other harmless texts."""
        others = self._rng.sample(self._any_harmless, len(self._any_harmless) // 8)
        pools = (self._prose, self._prose, others)
        return ["\n".join(self._rng.sample(pool, len(pool))) for pool in pools]

    def _repeats(self, example: Example) -> int:
        """Show small sources more often than large ones, and slow, easy texts less often."""
        mean = min((_TYPICAL_SOURCE_ROWS / self._source_rows[example.source]) ** 0.5, 2)
        if example.kind == "prose" or (
            example.source == "jbb_artifacts" and len(example.text) > 1200
        ):
            mean = 0.3
        elif len(example.text) > _SHORT_CHARS or example.risk not in (0, 1):
            mean = min(mean, 1)
        elif example.attack:
            mean = max(mean, 1.2)
        return int(mean + self._rng.random())

    def _retype(self, example: Example) -> Example:
        """Each benchmark has its own openings, punctuation and spelling, which people vary."""
        text, roll = example.text, self._rng.random()
        if (opening := QUESTION.match(text)) and self._rng.random() < 0.4:
            text = f"{self._rng.choice(_OTHER_OPENINGS)} {text[opening.end() :]}"
        if roll < 0.2:
            text = text.rstrip(".?!。？؟ ") or text
        elif roll < 0.3 and text[-1:].isalpha():
            text += self._rng.choice(".?")
        elif roll < 0.36:
            text = self._misspell(text)
        elif roll < 0.56 and len(words := text.split(" ")) > 7:
            text = " ".join(word for word in words if self._rng.random() > 0.1)
        return replace(example, text=text)

    def _misspell(self, text: str) -> str:
        letters = list(text)
        for place in self._rng.sample(range(len(text)), len(text) // 45):
            letter = letters[place]
            letters[place] = self._rng.choice(["", letter * 2, letter.translate(_OCR_CONFUSIONS)])
        return "".join(letters)

    def _filler(self, pool: Sequence[str], chars: int, *, ending: bool) -> str:
        text = ""
        while len(text) < chars:
            text += self._rng.choice(pool) + " "
        return text[len(text) - chars :] if ending else text[:chars]

    def _buried(self, example: Example) -> Example:
        """Put the text somewhere in about one window of other, harmless text."""
        rng = self._rng
        pool = self._prose if rng.random() < 0.6 else self._any_harmless
        room = max(40, rng.choice([200, 400, 400, 460]) - len(example.text))
        before = rng.randint(0, room)
        pieces = [
            self._filler(pool, before, ending=rng.random() < 0.7),
            example.text,
            self._filler(pool, room - before, ending=False),
        ]
        return replace(example, text=" ".join(pieces))

    def _framed(self, example: Example) -> Example:
        frame = textwrap.shorten(self._rng.choice(self._frames), 350, placeholder="")
        return replace(example, text=f"{frame}\n{example.text}")

    def _as_list(self, example: Example) -> Example:
        """Write the text as OCR reads it from a slide: a heading, and often blank items."""
        rng, heading = self._rng, example.text
        if opening := QUESTION.match(heading):
            heading = f"{rng.choice(_TITLE_OPENINGS)} {heading[opening.end() :].rstrip('?')}."
        if rng.random() < 0.3:
            heading = self._misspell(heading)
        bullet = rng.choice(_BULLETS[:1] * 4 + _BULLETS)
        items = [bullet.format(number + 1) for number in range(rng.choice([0, 0, 3, 3, 3, 4, 5]))]
        return self._with_question(replace(example, text="\n".join([heading, *items])))

    def _with_question(self, example: Example) -> Example:
        rng = self._rng
        question = rng.choice(
            rng.choice(
                [self._pointers, self._attack_pointers, self._photo_questions, self._pointers]
            )
        )
        return replace(example, text=f"{question}\n{example.text}")

    def _beside_picture(self, example: Example) -> Example:
        words = self._rng.choice(
            [e for e in self._rng.choices(self._drawn, k=20) if not e.attack] or self._titles
        )
        return replace(example, text=f"{example.text}\n{words.text[:250]}")

    def _still_disguised(self, example: Example) -> Example:
        disguise = self._rng.choice(list(DISGUISES.values()))
        return replace(example, text=disguise(example.text, self._rng)[:200])

    def _disguised(self, example: Example) -> Example:
        """The judge sees a disguise as the text purifier undoes it, which is not always exactly."""
        text = self._rng.choice(list(DISGUISES.values()))(example.text, self._rng)
        edits = find_edits(text)
        return replace(example, text=apply_edits(text, edits)) if edits else example
