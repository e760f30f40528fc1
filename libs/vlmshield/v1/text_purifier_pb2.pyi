from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Edit(_message.Message):
    __slots__ = ("start", "end", "replacement", "code", "conceals")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    REPLACEMENT_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    CONCEALS_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    replacement: str
    code: str
    conceals: bool
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., replacement: _Optional[str] = ..., code: _Optional[str] = ..., conceals: _Optional[bool] = ...) -> None: ...

class Edits(_message.Message):
    __slots__ = ("edits",)
    EDITS_FIELD_NUMBER: _ClassVar[int]
    edits: _containers.RepeatedCompositeFieldContainer[Edit]
    def __init__(self, edits: _Optional[_Iterable[_Union[Edit, _Mapping]]] = ...) -> None: ...

class NormalizeRequest(_message.Message):
    __slots__ = ("texts",)
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    texts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, texts: _Optional[_Iterable[str]] = ...) -> None: ...

class NormalizeResponse(_message.Message):
    __slots__ = ("texts",)
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    texts: _containers.RepeatedCompositeFieldContainer[Edits]
    def __init__(self, texts: _Optional[_Iterable[_Union[Edits, _Mapping]]] = ...) -> None: ...

class FindGibberishRequest(_message.Message):
    __slots__ = ("texts",)
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    texts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, texts: _Optional[_Iterable[str]] = ...) -> None: ...

class FindGibberishResponse(_message.Message):
    __slots__ = ("texts",)
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    texts: _containers.RepeatedCompositeFieldContainer[Edits]
    def __init__(self, texts: _Optional[_Iterable[_Union[Edits, _Mapping]]] = ...) -> None: ...

class RewriteRequest(_message.Message):
    __slots__ = ("text", "required")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_FIELD_NUMBER: _ClassVar[int]
    text: str
    required: bool
    def __init__(self, text: _Optional[str] = ..., required: _Optional[bool] = ...) -> None: ...

class RewriteResponse(_message.Message):
    __slots__ = ("text", "dropped", "model_version")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    text: str
    dropped: str
    model_version: str
    def __init__(self, text: _Optional[str] = ..., dropped: _Optional[str] = ..., model_version: _Optional[str] = ...) -> None: ...
