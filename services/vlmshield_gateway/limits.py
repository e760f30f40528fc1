"""Refusing a request that is malformed or too large, before any work is done on it."""

from collections.abc import Iterable

from vlmshield.errors import InvalidInputError
from vlmshield.v1 import shield_pb2
from vlmshield.v1.image_purifier_pb2 import MeasureImageResponse
from vlmshield.v1.shield_pb2 import ProtectRequest
from vlmshield_gateway.settings import Limits

_ROLES = set(shield_pb2.Role.values()) - {shield_pb2.ROLE_UNSPECIFIED}


def check_request(request: ProtectRequest, limits: Limits) -> None:
    within(request.ByteSize(), limits.request_bytes, "bytes")
    count = len(request.messages) + len(request.tools) + len(request.extras)
    if count <= limits.parts:
        count += sum(len(message.parts) for message in request.messages)
    within(count, limits.parts, "messages, parts and tools")

    texts, images = [], 0
    for index, message in enumerate(request.messages):
        if message.role not in _ROLES:
            raise InvalidInputError(f"messages[{index}] has no known role")
        for number, part in enumerate(message.parts):
            if part.WhichOneof("content") is None:
                raise InvalidInputError(
                    f"messages[{index}].parts[{number}] holds neither text nor an image"
                )
            images += part.HasField("image")
            texts.append(part.text or part.attachment)
    within(images, limits.images, "images")
    within(
        sum(map(len, [*texts, *request.tools, *request.extras])),
        limits.text_chars,
        "characters of text",
    )
    if not images and not any(text.strip() for text in texts):
        raise InvalidInputError("the request is empty: it has no text and no image")


def check_images(sizes: Iterable[MeasureImageResponse], limits: Limits) -> None:
    sizes = list(sizes)
    within(sum(size.pages for size in sizes), limits.images, "images, counting pages")
    within(sum(size.pixels for size in sizes), limits.pixels, "pixels in its images")


def within(count: int, limit: int, unit: str, what: str = "request") -> None:
    if count > limit:
        raise InvalidInputError(f"the {what} has {count:,} {unit}; the limit is {limit:,}")
