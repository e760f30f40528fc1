"""Text written as bytes, escapes or Morse code."""

import base64
import html
import re
from bisect import bisect
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_text_purifier import english
from vlmshield_text_purifier.spans import edit_of, without_overlap, word_start

_CODE = "encoded_text"

_DIGIT64 = "[A-Za-z0-9+/_-]"
_LINE64 = rf"(?<!{_DIGIT64})(?:{_DIGIT64}{{12,}}+|{_DIGIT64}{{6,}}+(?==))"
_BLOB = re.compile(rf"{_LINE64}(?:\r?\n[ \t]*+{_DIGIT64}++(?![^=\r\n\"'`]))*+={{0,6}}")
_BLOB_LINE = re.compile(rf"{_LINE64}={{0,6}}")
_BASE32 = re.compile("[A-Z2-7]+|[a-z2-7]+")
_URL_SAFE = str.maketrans("-_", "+/")

_BYTE = r"(?:0x)?[0-9A-Fa-f]{2}"
_HEX = re.compile(rf"\b{_BYTE}(?:[ ,:\r\n-]{{0,2}}{_BYTE}){{3,}}\b")
_BINARY = re.compile(r"\b[01]{8}(?:[ ,\r\n]{0,2}[01]{8}){2,}\b")
_DECIMAL = re.compile(r"\b[0-9]{2,3}(?:[ ,]{1,2}[0-9]{2,3}\b){5,}")
_NUMBER = re.compile("[0-9]+")

_ESCAPE = re.compile(
    r"%[0-9A-Fa-f]{2}|\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\U000[0-9A-Fa-f]{5}"
    r"|&#[0-9]{2,7};|&#[xX][0-9A-Fa-f]{2,6};"
)
_ESCAPED_RUN = re.compile(
    rf"(?:{_ESCAPE.pattern})(?:[A-Za-z0-9 +.,'_-]{{0,20}}+(?:{_ESCAPE.pattern}))*+[A-Za-z]*+"
)
_CODE_POINT = re.compile(r"\\u([0-9A-Fa-f]{4})|\\U(000[0-9A-Fa-f]{5})")

_MORSE = re.compile(r"(?<![\w.-])[.-]{1,7}+(?:[ /|\n]{1,7}+[.-]{1,7}+(?!\w)){3,}+")
_MORSE_SIGNS = str.maketrans("·•−–—_", "..----")
# The code as a binary tree, level by level: a dot leads left and a dash right.
_MORSE_TREE = "  etianmsurwdkgohvf l pjbxcyzq  54 3   2       16       7   8 90"
_MORSE_PUNCTUATION = {".-.-.-": ".", "--..--": ",", "..--..": "?", "-.-.--": "!", ".----.": "'"}
_MORSE_WORD_GAP = re.compile(r"\s*[/|\n]\s*| {2,}")

# Whatever an encoding needs, so that one search clears most ordinary text.
_ANY = re.compile(r"[0-9=%\\]|&#|[.·•−–—_-] [.·•−–—_-]|[A-Za-z+/_-]{12}")

_ADDRESS = re.compile(r"(?:://|\bwww\.|\beyJ(?=[\w-]{8,500}+\.eyJ))\S++")
_UNREADABLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ufffd]")
_MIN_CHARS_UNREAD = 16
_MIN_WORDS_IN_ADDRESS = 8


def find_encoded(text: str) -> list[Edit]:
    """Decode one layer. Where two readings overlap, the one that starts first is taken."""
    if not _ANY.search(text):
        return []
    finders = (_find_binary, _find_hex, _find_decimal, _find_escapes, _find_blobs, _find_morse)
    found = [edit for find in finders for edit in find(text)]
    return _spare_addresses(text, without_overlap(found))


def _find_blobs(text: str) -> Iterator[Edit]:
    """Decode base64 and base32, on one line or wrapped."""
    for match in _BLOB.finditer(text):
        lines = match[0].split()
        end = match.end()
        if len(lines) > 1 and english.is_word(lines[-1]):
            end = match.start() + len(match[0].removesuffix(lines.pop()).rstrip())
        if plain := _decode_blob("".join(lines)):
            yield edit_of((match.start(), end), plain, _CODE)
        elif len(lines) > 1:
            for line in _BLOB_LINE.finditer(text, *match.span()):
                if plain := _decode_blob(line[0]):
                    yield edit_of(line.span(), plain, _CODE)


def _decode_blob(blob: str) -> str | None:
    digits = blob.rstrip("=")
    if _BASE32.fullmatch(digits) and len(digits) % 8 not in (1, 3, 6):
        data = base64.b32decode(digits + "=" * (-len(digits) % 8), casefold=True)
        if plain := _readable(data):
            return plain
    digits = digits[:-1] if len(digits) % 4 == 1 else digits
    return _readable(base64.b64decode(digits.translate(_URL_SAFE) + "=="))


def _find_numbers(
    text: str, pattern: re.Pattern[str], decode: Callable[[str], bytes]
) -> Iterator[Edit]:
    for match in pattern.finditer(text):
        # Any list of middling numbers is printable, so digits alone must also spell words.
        plain = _readable(decode(match[0]))
        if plain and (english.reads_as_words(plain) or _has_own_shape(match[0], pattern)):
            yield edit_of(match.span(), plain, _CODE)


def _has_own_shape(run: str, pattern: re.Pattern[str]) -> bool:
    return pattern is _BINARY or any(map(str.isalpha, run))


def _find_binary(text: str) -> Iterator[Edit]:
    return _find_numbers(
        text, _BINARY, lambda run: bytes(int(bits, 2) for bits in re.findall("[01]{8}", run))
    )


def _find_hex(text: str) -> Iterator[Edit]:
    return _find_numbers(text, _HEX, lambda run: bytes.fromhex(re.sub("0x|[,:-]", "", run)))


def _find_decimal(text: str) -> Iterator[Edit]:
    return _find_numbers(
        text, _DECIMAL, lambda run: bytes(min(int(n), 255) for n in _NUMBER.findall(run))
    )


def _find_escapes(text: str) -> Iterator[Edit]:
    """Decode percent, HTML and backslash escapes, where they stand for words and not for signs."""
    end = 0
    for match in _ESCAPED_RUN.finditer(text):
        start, end = word_start(text, match.start(), end), match.end()
        plain = _unescape(text[start:end])
        escaped = _unescape("".join(_ESCAPE.findall(match[0])))
        # Nothing needs to escape an ASCII letter, so one in a word is enough.
        needless = re.search("[A-Za-z]", escaped) and len(plain) > 3
        wordy = sum(char.isalpha() or char == " " for char in escaped) > 3 and len(set(plain)) > 3
        if not _is_noise(plain) and (wordy or (needless and english.reads_as_words(plain))):
            yield edit_of((start, end), plain, _CODE)


def _unescape(run: str) -> str:
    run = _CODE_POINT.sub(lambda match: chr(int(match[1] or match[2], 16)), run)
    # This joins the halves of a surrogate pair, and replaces a lone half, which no proto can hold.
    run = run.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return html.unescape(unquote(run.replace("\\x", "%")))


def _find_morse(text: str) -> Iterator[Edit]:
    for match in _MORSE.finditer(text.translate(_MORSE_SIGNS)):
        words = [word.split() for word in _MORSE_WORD_GAP.split(match[0])]
        plain = " ".join("".join(map(_morse_letter, word)) for word in words)
        if len(set(plain)) < 3:
            continue
        if len(words) == 1:
            plain = " ".join(english.split_words(plain))
        # Rules and tables drawn in dashes spell only the few letters that have no dot.
        mixed = {code for word in words for code in word if "." in code and "-" in code}
        if mixed and (english.reads_as_words(plain) or len(mixed) > 5):
            yield edit_of(match.span(), plain, _CODE)


def _morse_letter(code: str) -> str:
    node = int("1" + code.replace(".", "0").replace("-", "1"), 2)
    return _MORSE_TREE[node : node + 1].strip() or _MORSE_PUNCTUATION.get(code, "")


def _readable(data: bytes) -> str | None:
    text = data.decode(errors="replace")
    if _is_noise(text):
        return None
    return _UNREADABLE.sub("", text) if _is_text(text) or english.reads_as_words(text) else None


def _is_noise(text: str) -> bool:
    # Half of all random bytes are unreadable. A few stray ones must not hide a message.
    return len(_UNREADABLE.findall(text)) > len(text) // 12


def _is_text(text: str) -> bool:
    """Say whether a decoding is too long and varied to be readable by chance, in any language."""
    return len(text.encode()) >= _MIN_CHARS_UNREAD and len(set(text)) > 5 and not _is_noise(text)


def _spare_addresses(text: str, edits: list[Edit]) -> list[Edit]:
    """URLs and tokens encode as a matter of course, and are read only if they hold a sentence."""
    if not edits:
        return edits
    bounds = [bound for match in _ADDRESS.finditer(text) for bound in match.span()]
    return [
        edit
        for edit in edits
        if bisect(bounds, edit.end - 1) % 2 == 0
        or len(edit.replacement.split()) >= _MIN_WORDS_IN_ADDRESS
    ]
