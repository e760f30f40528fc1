from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RetrieveRequest(_message.Message):
    __slots__ = ("keys", "encoder")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ENCODER_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    encoder: str
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ..., encoder: _Optional[str] = ...) -> None: ...

class RetrieveResponse(_message.Message):
    __slots__ = ("matches", "pool_version")
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    POOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    matches: _containers.RepeatedCompositeFieldContainer[Match]
    pool_version: str
    def __init__(self, matches: _Optional[_Iterable[_Union[Match, _Mapping]]] = ..., pool_version: _Optional[str] = ...) -> None: ...

class Match(_message.Message):
    __slots__ = ("key_index", "entry_id", "scenario", "similarity", "prompt")
    KEY_INDEX_FIELD_NUMBER: _ClassVar[int]
    ENTRY_ID_FIELD_NUMBER: _ClassVar[int]
    SCENARIO_FIELD_NUMBER: _ClassVar[int]
    SIMILARITY_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    key_index: int
    entry_id: str
    scenario: str
    similarity: float
    prompt: str
    def __init__(self, key_index: _Optional[int] = ..., entry_id: _Optional[str] = ..., scenario: _Optional[str] = ..., similarity: _Optional[float] = ..., prompt: _Optional[str] = ...) -> None: ...
