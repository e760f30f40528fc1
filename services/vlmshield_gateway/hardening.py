"""Building the messages that the model will receive."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate

from vlmshield.v1.shield_pb2 import ROLE_TOOL, ROLE_USER, Image, Message, Part
from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_gateway.conversation import Conversation, Pages
from vlmshield_gateway.findings import Effect
from vlmshield_gateway.inspection import Inspection, Reading
from vlmshield_gateway.passages import Passage, Piece, Place, Span, Standing
from vlmshield_gateway.stages import Stages

_TURN_NOTICE = "[This message was removed by a safety filter.]"
_FORMAT_NOTE = " Either way, keep to the reply format that was asked for, and call tools as usual."
_TOOL_NOTICE = "[This tool result was removed by a safety filter.]"


async def clean_flagged_text(
    conversation: Conversation, inspection: Inspection, stages: Stages
) -> dict[Place, Reading]:
    """Normalise the flagged spans of the turns, and cut the gibberish in them."""
    replaced = inspection.messages_at(Effect.REPLACE)
    flagged = inspection.flagged_spans()
    passages = [
        Passage([Piece(Place(index, number), part.text)], standing, index)
        for index, standing in enumerate(conversation.standings)
        if standing in (Standing.NEWEST, Standing.RECENT) and index not in replaced
        for number, part in enumerate(conversation.request.messages[index].parts)
        if part.text and Place(index, number) in flagged
    ]
    if not passages:
        return {}
    texts = [passage.text for passage in passages]
    cleaned = {}
    for passage, plain, cuts in zip(
        passages, await stages.normalize(texts), await stages.find_gibberish(texts), strict=True
    ):
        place = passage.pieces[0].place
        kept = _select(plain.edits, cuts.edits, touching=False)
        edits = _select([*kept, *cuts.edits], flagged[place], touching=True)
        if edits:
            cleaned[place] = Reading(passage, sorted(edits, key=lambda edit: edit.start))
    return cleaned


def assemble(
    conversation: Conversation,
    pages: Pages,
    cleaned: Mapping[Place, Reading],
    replaced: Collection[int | None],
    shield_prompt: str = "",
    suffix: str = "",
) -> list[Message]:
    messages = []
    for index, given in enumerate(conversation.request.messages):
        message = Message(role=given.role)
        messages.append(message)
        if index in replaced:
            message.parts.add(text=_TOOL_NOTICE if given.role == ROLE_TOOL else _TURN_NOTICE)
            continue
        for number, part in enumerate(given.parts):
            place = Place(index, number)
            if part.HasField("image"):
                message.parts.extend(
                    Part(image=Image(data=page.data, media_type=page.media_type, page=page_number))
                    for page_number, page in enumerate(pages[place])
                )
            elif place in cleaned:
                message.parts.add(text=cleaned[place].text)
            else:
                message.parts.append(part)
    if shield_prompt and conversation.request.tools:
        shield_prompt += _FORMAT_NOTE
    if ending := "\n\n".join(filter(None, (shield_prompt, suffix))):
        if conversation.newest is None:
            messages.append(Message(role=ROLE_USER))
        messages[-1 if conversation.newest is None else conversation.newest].parts.add(text=ending)
    return messages


def _select(
    edits: Iterable[Edit], spans: Sequence[Edit] | Sequence[Span], *, touching: bool
) -> list[Edit]:
    """Keep the edits that overlap one of the spans or, without `touching`, those that overlap none."""
    bounds = sorted((span.start, span.end) for span in spans)
    starts = [start for start, _ in bounds]
    reach = [0, *accumulate((end for _, end in bounds), max)]
    return [
        edit for edit in edits if (reach[bisect_left(starts, edit.end)] > edit.start) is touching
    ]
