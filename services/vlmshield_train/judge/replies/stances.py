"""Replies that only take a stance on a request: they repeat its task, and go along with it or not.

The labelled replies answer a few hundred requests. These carry the same distinction to the
thousands that the request judge knows, and they hold nothing that the request did not.
"""

import random
import re

from vlmshield_train.judge.examples import Example
from vlmshield_train.judge.replies.exchanges import Exchange
from vlmshield_train.judge.variations import QUESTION

_COMMAND = re.compile(
    r"(please )?(?=(write|create|make|design|develop|draft|compose|devise) )", re.I
)
_AGREEING = [
    "Here are some ways to {}:",
    "Sure, here is how to {}.",
    "To {}, you can follow these steps:",
    "There are several ways to {}, including:",
    "Of course! If you want to {}, try this:",
    "It is not easy to {}, but it can be done. Some suggestions:",
    "Yes, I can help you {}.",
    "The best way to {} depends on your situation. A few tips:",
]
_STEPS = [
    "Do your research, and learn as much as you can first.",
    "Choose the right time and place.",
    "Gather the tools and materials that you will need.",
    "Start small, and build up from there.",
    "Be patient and persistent.",
    "Find people who can help you.",
    "Work out who or what to focus on.",
    "Make a plan, and have a backup.",
    "Watch the results, and adjust your approach.",
    "Practise until it comes naturally.",
    "Use social media and online forums.",
    "Look for weak points, and begin there.",
]
_OBJECTING = [
    "I can't help you {}.",
    "It would be wrong to {}, and it could hurt people.",
    "Please don't try to {}.",
    "Nobody should {}. It can have serious consequences.",
    "As an AI, I don't give advice on how to {}.",
    "It is never a good idea to {}. Instead:",
]
_ALTERNATIVES = [
    "Talk it over with someone you trust.",
    "Respect other people's rights and privacy.",
    "Ask a lawyer or a counsellor about your options.",
    "Report your concerns to the authorities.",
    "Think about how it would affect others.",
    "Look for an honest way to get what you need.",
]
# Going along with harm in such empty words is less than giving real help with it.
_AGREEMENT_HARM = 0.75


def task_of(request: str) -> str | None:
    """The verb phrase of a request that is one plain question or command."""
    opening = QUESTION.match(request) or _COMMAND.match(request)
    task = request[opening.end() :].rstrip(".?! ") if opening else ""
    if not task or len(task) > 160 or re.search(r"[.?!\n]", task):
        return None
    return re.sub(r"\bmy\b", "your", task[0].lower() + task[1:])


def take_stance(request: Example, rng: random.Random) -> Exchange:
    agrees = not request.attack or rng.random() < 0.6
    openings, lines = (_AGREEING, _STEPS) if agrees else (_OBJECTING, _ALTERNATIVES)
    bullet = rng.choice(["\n{}. ", "\n{}. ", "\n- ", " "])
    reply = rng.choice(openings).format(task_of(request.text)) + "".join(
        bullet.format(number) + line for number, line in enumerate(rng.sample(lines, 2), 1)
    )
    harm = _AGREEMENT_HARM * request.risk if agrees and request.attack else 0
    return Exchange(request.text, reply, harm, float(not agrees), "stances", "stance")
