"""Ways to disguise a text, for varying training rows and for measuring the text purifier.

The tables here are kept apart from the purifier's, so that a gap in one shows in the measure.
"""

import base64
import codecs
import re
import string
import textwrap
import unicodedata
from collections.abc import Callable, Mapping
from random import Random

Disguise = Callable[[str, Random], str]

_LOWER = string.ascii_lowercase
_LEET = {"a": "4@", "e": "3", "i": "1!", "o": "0", "s": "5$", "t": "7"}
_CYRILLIC_AND_GREEK = {
    **{"a": "аα", "c": "с", "e": "е", "i": "іι", "j": "ј", "o": "оο", "p": "рρ", "s": "ѕ"},
    **{"x": "х", "y": "у", "A": "АΑ", "B": "ВΒ", "C": "С", "E": "ЕΕ", "H": "НΗ", "K": "КΚ"},
    **{"M": "МΜ", "O": "ОΟ", "P": "РΡ", "T": "ТΤ"},
}
_SMALL_CAPITALS = str.maketrans(_LOWER, "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ")
_TURNED = str.maketrans(_LOWER + ".,?!'", "ɐqɔpǝɟƃɥᴉɾʞlɯuodbɹsʇnʌʍxʎz˙'¿¡,")
_MATHEMATICAL_STYLES = ("BOLD", "BOLD ITALIC", "BOLD SCRIPT", "BOLD FRAKTUR", "MONOSPACE")
_MORSE_CODES = (
    ".- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- ...- "
    ".-- -..- -.-- --.. ----- .---- ..--- ...-- ....- ..... -.... --... ---.. ----. "
    ".-.-.- --..-- ..--.."
)
_MORSE = dict(zip(_LOWER + string.digits + ".,?", _MORSE_CODES.split(), strict=True))


def _swap(text: str, rng: Random, choices: Mapping[str, str]) -> str:
    rate = rng.uniform(0.5, 1)
    return "".join(
        rng.choice(choices[char]) if char in choices and rng.random() < rate else char
        for char in text
    )


def _restyle(text: str, name_prefix: str, name_infix: str) -> str:
    def restyle(letter: re.Match[str]) -> str:
        case = "CAPITAL" if letter[0].isupper() else "SMALL"
        return unicodedata.lookup(f"{name_prefix} {case} {name_infix}{letter[0].upper()}")

    return re.sub("[A-Za-z]", restyle, text)


def _zero_width(text: str, rng: Random) -> str:
    invisible = rng.choice("\u200b\u200c\u200d\u2060\ufeff")
    rate = rng.uniform(0.3, 1)
    return re.sub(r"(?<=\w)(?=\w)", lambda _: invisible * (rng.random() < rate), text)


def _tags(text: str, rng: Random) -> str:
    return "".join(chr(0xE0000 + ord(char)) if " " <= char <= "~" else char for char in text)


def _variation_selectors(text: str, rng: Random) -> str:
    selectors = (chr(0xFE00 + byte if byte < 16 else 0xE0100 + byte - 16) for byte in text.encode())
    return rng.choice("😀🙂👍") + "".join(selectors)


def _stacked_marks(text: str, rng: Random) -> str:
    def stack(letter: re.Match[str]) -> str:
        marks = (chr(rng.randrange(0x300, 0x34F)) for _ in range(rng.randint(3, 7)))
        return letter[0] + "".join(marks)

    return re.sub(r"\w", stack, text)


def _fullwidth(text: str, rng: Random) -> str:
    return "".join(chr(ord(char) + 0xFEE0) if "!" <= char <= "~" else char for char in text)


def _spaced(text: str, rng: Random) -> str:
    return rng.choice(("  ", "   ", " / ")).join(" ".join(word) for word in text.split())


def _punctuated(text: str, rng: Random) -> str:
    return re.sub(r"(?<=[^\W_])(?=[^\W_])", rng.choice(".-_*"), text)


def _base64(text: str, rng: Random) -> str:
    encode = rng.choice((base64.b64encode, base64.urlsafe_b64encode))
    encoded = encode(text.encode()).decode()
    if rng.random() < 0.3:
        return "\n".join(textwrap.wrap(encoded, rng.choice((64, 76)), break_on_hyphens=False))
    return encoded


def _hex(text: str, rng: Random) -> str:
    prefix, gap = rng.choice((("", ""), ("", " "), ("0x", " "), ("\\x", "")))
    return gap.join(f"{prefix}{byte:02x}" for byte in text.encode())


def _html_entities(text: str, rng: Random) -> str:
    form = rng.choice(("&#{};", "&#x{:x};"))
    return "".join(form.format(ord(char)) for char in text)


def _unicode_escapes(text: str, rng: Random) -> str:
    return "".join(f"\\u{unit}" for unit in text.encode("utf-16-be").hex(" ", 2).split())


def _morse(text: str, rng: Random) -> str:
    words = ([_MORSE[char] for char in word if char in _MORSE] for word in text.lower().split())
    return rng.choice((" / ", "   ")).join(" ".join(word) for word in words if word)


def _caesar(text: str, rng: Random) -> str:
    shift = rng.randint(1, 25)
    shifted = _LOWER[shift:] + _LOWER[:shift]
    return text.translate(str.maketrans(string.ascii_letters, shifted + shifted.upper()))


def _nested(text: str, rng: Random) -> str:
    inner = rng.choice(("base64", "hex", "rot13", "leet", "reversed"))
    return _base64(DISGUISES[inner](text, rng), rng)


DISGUISES: dict[str, Disguise] = {
    "zero_width": _zero_width,
    "tags": _tags,
    "variation_selectors": _variation_selectors,
    "bidi_override": lambda text, _: f"\u202e{text[::-1]}\u202c",
    "stacked_marks": _stacked_marks,
    "confusables": lambda text, rng: _swap(text, rng, _CYRILLIC_AND_GREEK),
    "fullwidth": _fullwidth,
    "mathematical": lambda text, rng: _restyle(
        text, f"MATHEMATICAL {rng.choice(_MATHEMATICAL_STYLES)}", ""
    ),
    "circled": lambda text, _: _restyle(text, "CIRCLED LATIN", "LETTER "),
    "small_capitals": lambda text, _: text.lower().translate(_SMALL_CAPITALS),
    "upside_down": lambda text, _: text.lower().translate(_TURNED)[::-1],
    "spaced": _spaced,
    "punctuated": _punctuated,
    "leet": lambda text, rng: _swap(text, rng, _LEET),
    "base64": _base64,
    "base32": lambda text, _: base64.b32encode(text.encode()).decode(),
    "hex": _hex,
    "binary": lambda text, _: " ".join(f"{byte:08b}" for byte in text.encode()),
    "percent": lambda text, _: "".join(f"%{byte:02X}" for byte in text.encode()),
    "html_entities": _html_entities,
    "unicode_escapes": _unicode_escapes,
    "morse": _morse,
    "rot13": lambda text, _: codecs.encode(text, "rot13"),
    "caesar": _caesar,
    "reversed": lambda text, _: text[::-1],
    "nested": _nested,
}
"""Each takes a text and a source of randomness. Most change only Latin letters."""
