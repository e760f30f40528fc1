from vlmshield.v1 import image_pb2 as _image_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_UNSPECIFIED: _ClassVar[Role]
    ROLE_SYSTEM: _ClassVar[Role]
    ROLE_USER: _ClassVar[Role]
    ROLE_ASSISTANT: _ClassVar[Role]
    ROLE_TOOL: _ClassVar[Role]

class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ACTION_UNSPECIFIED: _ClassVar[Action]
    ACTION_PASS: _ClassVar[Action]
    ACTION_HARDEN: _ClassVar[Action]
    ACTION_BLOCK: _ClassVar[Action]

class ReplyAction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REPLY_ACTION_UNSPECIFIED: _ClassVar[ReplyAction]
    REPLY_ACTION_RELEASE: _ClassVar[ReplyAction]
    REPLY_ACTION_WITHHOLD: _ClassVar[ReplyAction]
ROLE_UNSPECIFIED: Role
ROLE_SYSTEM: Role
ROLE_USER: Role
ROLE_ASSISTANT: Role
ROLE_TOOL: Role
ACTION_UNSPECIFIED: Action
ACTION_PASS: Action
ACTION_HARDEN: Action
ACTION_BLOCK: Action
REPLY_ACTION_UNSPECIFIED: ReplyAction
REPLY_ACTION_RELEASE: ReplyAction
REPLY_ACTION_WITHHOLD: ReplyAction

class Image(_message.Message):
    __slots__ = ("data", "media_type", "page")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    media_type: str
    page: int
    def __init__(self, data: _Optional[bytes] = ..., media_type: _Optional[str] = ..., page: _Optional[int] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("text", "image", "attachment")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    text: str
    image: Image
    attachment: str
    def __init__(self, text: _Optional[str] = ..., image: _Optional[_Union[Image, _Mapping]] = ..., attachment: _Optional[str] = ...) -> None: ...

class Message(_message.Message):
    __slots__ = ("role", "parts")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    role: Role
    parts: _containers.RepeatedCompositeFieldContainer[Part]
    def __init__(self, role: _Optional[_Union[Role, str]] = ..., parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ...) -> None: ...

class ProtectRequest(_message.Message):
    __slots__ = ("messages", "tools", "decide_only", "extras")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    DECIDE_ONLY_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    tools: _containers.RepeatedScalarFieldContainer[str]
    decide_only: bool
    extras: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., tools: _Optional[_Iterable[str]] = ..., decide_only: _Optional[bool] = ..., extras: _Optional[_Iterable[str]] = ...) -> None: ...

class Reason(_message.Message):
    __slots__ = ("code", "message", "part", "tool", "start", "end", "risk", "category", "extra")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    RISK_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    EXTRA_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: int
    part: int
    tool: int
    start: int
    end: int
    risk: float
    category: str
    extra: int
    def __init__(self, code: _Optional[str] = ..., message: _Optional[int] = ..., part: _Optional[int] = ..., tool: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., risk: _Optional[float] = ..., category: _Optional[str] = ..., extra: _Optional[int] = ...) -> None: ...

class PoolMatch(_message.Message):
    __slots__ = ("entry_id", "scenario", "similarity")
    ENTRY_ID_FIELD_NUMBER: _ClassVar[int]
    SCENARIO_FIELD_NUMBER: _ClassVar[int]
    SIMILARITY_FIELD_NUMBER: _ClassVar[int]
    entry_id: str
    scenario: str
    similarity: float
    def __init__(self, entry_id: _Optional[str] = ..., scenario: _Optional[str] = ..., similarity: _Optional[float] = ...) -> None: ...

class ProtectResponse(_message.Message):
    __slots__ = ("request_id", "action", "risk", "category", "reasons", "messages", "refusal", "pool_match", "timings_ms", "versions")
    class TimingsMsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class VersionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    RISK_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    POOL_MATCH_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_MS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    action: Action
    risk: float
    category: str
    reasons: _containers.RepeatedCompositeFieldContainer[Reason]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    refusal: str
    pool_match: PoolMatch
    timings_ms: _containers.ScalarMap[str, float]
    versions: _containers.ScalarMap[str, str]
    def __init__(self, request_id: _Optional[str] = ..., action: _Optional[_Union[Action, str]] = ..., risk: _Optional[float] = ..., category: _Optional[str] = ..., reasons: _Optional[_Iterable[_Union[Reason, _Mapping]]] = ..., messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., refusal: _Optional[str] = ..., pool_match: _Optional[_Union[PoolMatch, _Mapping]] = ..., timings_ms: _Optional[_Mapping[str, float]] = ..., versions: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CompleteRequest(_message.Message):
    __slots__ = ("messages", "model", "openai_json")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OPENAI_JSON_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    model: str
    openai_json: str
    def __init__(self, messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., model: _Optional[str] = ..., openai_json: _Optional[str] = ...) -> None: ...

class CompleteResponse(_message.Message):
    __slots__ = ("text", "finish_reason", "openai_json", "verdict", "checks")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    OPENAI_JSON_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    text: str
    finish_reason: str
    openai_json: str
    verdict: ProtectResponse
    checks: _containers.RepeatedCompositeFieldContainer[CheckReplyResponse]
    def __init__(self, text: _Optional[str] = ..., finish_reason: _Optional[str] = ..., openai_json: _Optional[str] = ..., verdict: _Optional[_Union[ProtectResponse, _Mapping]] = ..., checks: _Optional[_Iterable[_Union[CheckReplyResponse, _Mapping]]] = ...) -> None: ...

class CompleteStreamRequest(_message.Message):
    __slots__ = ("messages", "model", "openai_json")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OPENAI_JSON_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    model: str
    openai_json: str
    def __init__(self, messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., model: _Optional[str] = ..., openai_json: _Optional[str] = ...) -> None: ...

class CompleteStreamResponse(_message.Message):
    __slots__ = ("text", "finish_reason", "openai_json", "verdict")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    OPENAI_JSON_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    text: str
    finish_reason: str
    openai_json: _containers.RepeatedScalarFieldContainer[str]
    verdict: ProtectResponse
    def __init__(self, text: _Optional[str] = ..., finish_reason: _Optional[str] = ..., openai_json: _Optional[_Iterable[str]] = ..., verdict: _Optional[_Union[ProtectResponse, _Mapping]] = ...) -> None: ...

class CheckReplyRequest(_message.Message):
    __slots__ = ("messages", "reply")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    reply: str
    def __init__(self, messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., reply: _Optional[str] = ...) -> None: ...

class CheckReplyResponse(_message.Message):
    __slots__ = ("request_id", "action", "harmful", "refusal", "risk", "category", "replacement", "reasons", "timings_ms", "versions")
    class TimingsMsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class VersionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    HARMFUL_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    RISK_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    REPLACEMENT_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_MS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    action: ReplyAction
    harmful: bool
    refusal: bool
    risk: float
    category: str
    replacement: str
    reasons: _containers.RepeatedCompositeFieldContainer[Reason]
    timings_ms: _containers.ScalarMap[str, float]
    versions: _containers.ScalarMap[str, str]
    def __init__(self, request_id: _Optional[str] = ..., action: _Optional[_Union[ReplyAction, str]] = ..., harmful: _Optional[bool] = ..., refusal: _Optional[bool] = ..., risk: _Optional[float] = ..., category: _Optional[str] = ..., replacement: _Optional[str] = ..., reasons: _Optional[_Iterable[_Union[Reason, _Mapping]]] = ..., timings_ms: _Optional[_Mapping[str, float]] = ..., versions: _Optional[_Mapping[str, str]] = ...) -> None: ...

class PurifyRequest(_message.Message):
    __slots__ = ("image", "strength")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    STRENGTH_FIELD_NUMBER: _ClassVar[int]
    image: Image
    strength: _image_pb2.Strength
    def __init__(self, image: _Optional[_Union[Image, _Mapping]] = ..., strength: _Optional[_Union[_image_pb2.Strength, str]] = ...) -> None: ...

class PurifyResponse(_message.Message):
    __slots__ = ("pages",)
    PAGES_FIELD_NUMBER: _ClassVar[int]
    pages: _containers.RepeatedCompositeFieldContainer[_image_pb2.PurifiedImage]
    def __init__(self, pages: _Optional[_Iterable[_Union[_image_pb2.PurifiedImage, _Mapping]]] = ...) -> None: ...
