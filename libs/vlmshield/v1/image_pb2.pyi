from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Strength(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STRENGTH_UNSPECIFIED: _ClassVar[Strength]
    STRENGTH_LOW: _ClassVar[Strength]
    STRENGTH_HIGH: _ClassVar[Strength]
STRENGTH_UNSPECIFIED: Strength
STRENGTH_LOW: Strength
STRENGTH_HIGH: Strength

class PurifiedImage(_message.Message):
    __slots__ = ("data", "media_type", "width", "height", "words", "perturbation", "noise_sigma", "notes")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    PERTURBATION_FIELD_NUMBER: _ClassVar[int]
    NOISE_SIGMA_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    media_type: str
    width: int
    height: int
    words: str
    perturbation: float
    noise_sigma: float
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, data: _Optional[bytes] = ..., media_type: _Optional[str] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., words: _Optional[str] = ..., perturbation: _Optional[float] = ..., noise_sigma: _Optional[float] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...
