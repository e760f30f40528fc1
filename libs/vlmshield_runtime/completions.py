"""Chat completions, chunks and errors in OpenAI's format, for whatever writes its own."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

Json = dict[str, Any]


def envelope(name: str, model: object, *, streamed: bool) -> Json:
    """What a completion, or each of its chunks, holds beside its choices."""
    return {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion.chunk" if streamed else "chat.completion",
        "created": int(time.time()),
        "model": model if isinstance(model, str) else "",
    }


def choice(
    index: int, said: Mapping[str, Any], finish_reason: str | None, *, streamed: bool
) -> Json:
    return {
        "index": index,
        "delta" if streamed else "message": said,
        "logprobs": None,
        "finish_reason": finish_reason,
    }


def usage(prompt_tokens: int, completion_tokens: int) -> Json:
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }


def usage_chunks(request: Mapping[str, Any], head: Json, counts: Json) -> Sequence[Json]:
    """The chunk that ends a stream, if the request asked for it."""
    match request:
        case {"stream_options": {"include_usage": True}}:
            return [head | {"choices": [], "usage": counts}]
    return []


def error_body(message: str, status: int, code: str | None = None) -> Json:
    kind = "invalid_request_error" if status < 500 and status != 429 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
