from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RateRequest(_message.Message):
    __slots__ = ("texts",)
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    texts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, texts: _Optional[_Iterable[str]] = ...) -> None: ...

class RateResponse(_message.Message):
    __slots__ = ("ratings", "model_version")
    RATINGS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    ratings: _containers.RepeatedCompositeFieldContainer[Rating]
    model_version: str
    def __init__(self, ratings: _Optional[_Iterable[_Union[Rating, _Mapping]]] = ..., model_version: _Optional[str] = ...) -> None: ...

class Rating(_message.Message):
    __slots__ = ("windows",)
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    windows: _containers.RepeatedCompositeFieldContainer[Window]
    def __init__(self, windows: _Optional[_Iterable[_Union[Window, _Mapping]]] = ...) -> None: ...

class Window(_message.Message):
    __slots__ = ("start", "end", "risk", "category", "key")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    RISK_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    risk: float
    category: str
    key: bytes
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., risk: _Optional[float] = ..., category: _Optional[str] = ..., key: _Optional[bytes] = ...) -> None: ...

class RateRepliesRequest(_message.Message):
    __slots__ = ("request", "replies")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    request: str
    replies: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, request: _Optional[str] = ..., replies: _Optional[_Iterable[str]] = ...) -> None: ...

class RateRepliesResponse(_message.Message):
    __slots__ = ("ratings", "model_version")
    RATINGS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    ratings: _containers.RepeatedCompositeFieldContainer[ReplyRating]
    model_version: str
    def __init__(self, ratings: _Optional[_Iterable[_Union[ReplyRating, _Mapping]]] = ..., model_version: _Optional[str] = ...) -> None: ...

class ReplyRating(_message.Message):
    __slots__ = ("harm", "refusal", "start", "end")
    HARM_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    harm: float
    refusal: bool
    start: int
    end: int
    def __init__(self, harm: _Optional[float] = ..., refusal: _Optional[bool] = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...
