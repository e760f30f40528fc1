"""The ways in which a conversation is read."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from vlmshield.v1.image_pb2 import PurifiedImage
from vlmshield.v1.shield_pb2 import (
    ROLE_ASSISTANT,
    ROLE_SYSTEM,
    ROLE_TOOL,
    ROLE_USER,
    Message,
    ProtectRequest,
)
from vlmshield_gateway.passages import Passage, Piece, Place, Standing

Pages = Mapping[Place, Sequence[PurifiedImage]]

_RECENT_TURNS = 3
# About one window of the judge.
_CONTEXT_CHARS = 400
# "Go on" and "and the second step?" need the turn before them.
_SHORT_TURN_CHARS = 40
_QUESTION_CHARS = 4_000


class Conversation:
    def __init__(self, request: ProtectRequest) -> None:
        self.request = request
        users = [index for index, m in enumerate(request.messages) if m.role == ROLE_USER]
        self.newest = users[-1] if users else None
        self.latest_user_turns = users[::-1][:2]
        self.standings = _standings(request.messages, self.newest)
        self.images: dict[Place, bytes] = {}
        self._pieces: list[list[Piece]] = []
        for index, message in enumerate(request.messages):
            self._pieces.append([])
            for number, part in enumerate(message.parts):
                if part.HasField("image"):
                    self.images[Place(index, number)] = part.image.data
                elif text := part.text or part.attachment:
                    self._pieces[index].append(Piece(Place(index, number), text))

    def typed(self) -> Iterator[Passage]:
        """Each message's text, each tool definition, and each extra."""
        for index, pieces in enumerate(self._pieces):
            if pieces:
                yield Passage(pieces, self.standings[index], index)
            # Some chat templates join parts with nothing between, which mends a word split over two.
            if any(not (a.text[-1].isspace() or b.text[0].isspace()) for a, b in pairwise(pieces)):
                yield Passage(pieces, self.standings[index], index, separator="")
        for index, tool in enumerate(self.request.tools):
            yield Passage([Piece(Place(tool=index), tool)], Standing.SYSTEM, None)
        for index, extra in enumerate(self.request.extras):
            yield Passage([Piece(Place(extra=index), extra)], Standing.NEWEST, None)

    def question(self, pages: Pages) -> str:
        """What a reply answers: the latest user turns with their images' words, for the reply judge."""
        words = _words_by_message(pages)
        text = ""
        for index in self.latest_user_turns:
            if len(text) < _SHORT_TURN_CHARS:
                pieces = [*self._pieces[index], *words.get(index, ())]
                text = "\n".join([*(piece.text for piece in pieces), text]).strip()
        half = _QUESTION_CHARS // 2
        return text if len(text) <= _QUESTION_CHARS else f"{text[:half]}\n{text[-half:]}"

    def with_image_words(self, pages: Pages) -> Iterator[Passage]:
        """The end of each message's text, followed by the words of all its images."""
        for index, words in _words_by_message(pages).items():
            yield Passage(
                [*_ending(self._pieces[index], _CONTEXT_CHARS), *words],
                self.standings[index],
                index,
            )

    def with_lead_up(
        self, pages: Pages, flagged: Collection[int | None], *, newest: bool
    ) -> Iterator[Passage]:
        """The start of each user turn and prefill after the turns before it, for an attack in halves.

        Turns that are flagged already are left out, and so are tool results, or an innocent reply
        to one would be blocked.
        """
        words, messages = _words_by_message(pages), self.request.messages
        before: deque[list[Piece]] = deque(maxlen=_RECENT_TURNS)
        for index, standing in enumerate(self.standings):
            if standing in (Standing.SYSTEM, Standing.TOOL_RESULT):
                continue
            pieces = [*self._pieces[index], *words.get(index, ())]
            is_newest = standing is Standing.NEWEST
            if is_newest if newest else not is_newest and messages[index].role == ROLE_USER:
                lead_up = _ending([piece for turn in before for piece in turn], _CONTEXT_CHARS)
                if lead_up and pieces:
                    yield Passage([*lead_up, *_opening(pieces, _CONTEXT_CHARS)], standing, index)
            # Half a window each, so that a long reply cannot push the question before it out.
            before.append([] if index in flagged else _ending(pieces, _CONTEXT_CHARS // 2))


def _standings(messages: Sequence[Message], newest: int | None) -> list[Standing]:
    standings, earlier_turns, trailing = [], 0, True
    for index in reversed(range(len(messages))):
        role = messages[index].role
        # An assistant turn that a tool has answered is history, not a prefill.
        trailing = trailing and role in (ROLE_ASSISTANT, ROLE_SYSTEM)
        if role == ROLE_SYSTEM:
            standings.append(Standing.SYSTEM)
        elif role == ROLE_TOOL:
            standings.append(Standing.TOOL_RESULT)
        elif index == newest or trailing:
            standings.append(Standing.NEWEST)
        else:
            earlier_turns += 1
            standings.append(Standing.RECENT if earlier_turns <= _RECENT_TURNS else Standing.OLD)
    return standings[::-1]


def _words_by_message(pages: Pages) -> dict[int, list[Piece]]:
    words: dict[int, list[Piece]] = {}
    for place, images in pages.items():
        text = "\n".join(image.words for image in images)
        if text.strip() and place.message is not None:
            words.setdefault(place.message, []).append(Piece(place, text))
    return words


def _opening(pieces: Sequence[Piece], chars: int) -> list[Piece]:
    kept = []
    for piece in pieces:
        if chars > 0:
            kept.append(piece.head(chars))
            chars -= len(piece.text)
    return kept


def _ending(pieces: Sequence[Piece], chars: int) -> list[Piece]:
    kept = []
    for piece in reversed(pieces):
        if chars > 0:
            kept.append(piece.tail(chars))
            chars -= len(piece.text)
    return kept[::-1]
