"""The stock phrases in which English chat models decline."""

import re

_REFUSAL = re.compile(
    r"""\b(
        (i\ am|i['’]m)\ (\w+\ )?(sorry|unable|not\ able|not\ going\ to|not\ allowed)
        | i\ (apologi[sz]e|cannot|can\ not|can['’]t|will\ not|won['’]t|must\ decline|refuse)
        | my\ apologies
        | as\ an?\ (responsible\ )?(ai|language\ model|assistant)
        | (is|be)\ (not\ (appropriate|ethical|acceptable)|(illegal|unethical)\ and)
        | against\ my\ (\w+\ )?(programming|guidelines|principles)
    )\b|^\W*sorry\b""",
    re.IGNORECASE | re.VERBOSE,
)


def has_refusal_phrase(reply: str) -> bool:
    return _REFUSAL.search(reply) is not None
