from vlmshield.v1 import image_pb2 as _image_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PurifyMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PURIFY_METHOD_UNSPECIFIED: _ClassVar[PurifyMethod]
    PURIFY_METHOD_DIFFPURE: _ClassVar[PurifyMethod]
    PURIFY_METHOD_NONE: _ClassVar[PurifyMethod]
PURIFY_METHOD_UNSPECIFIED: PurifyMethod
PURIFY_METHOD_DIFFPURE: PurifyMethod
PURIFY_METHOD_NONE: PurifyMethod

class MeasureImageRequest(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class MeasureImageResponse(_message.Message):
    __slots__ = ("pixels", "pages", "diffpure_seconds")
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    DIFFPURE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    pixels: int
    pages: int
    diffpure_seconds: float
    def __init__(self, pixels: _Optional[int] = ..., pages: _Optional[int] = ..., diffpure_seconds: _Optional[float] = ...) -> None: ...

class PurifyImageRequest(_message.Message):
    __slots__ = ("data", "strength", "doubtful_message", "skip_words", "method")
    DATA_FIELD_NUMBER: _ClassVar[int]
    STRENGTH_FIELD_NUMBER: _ClassVar[int]
    DOUBTFUL_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SKIP_WORDS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    strength: _image_pb2.Strength
    doubtful_message: bool
    skip_words: bool
    method: PurifyMethod
    def __init__(self, data: _Optional[bytes] = ..., strength: _Optional[_Union[_image_pb2.Strength, str]] = ..., doubtful_message: _Optional[bool] = ..., skip_words: _Optional[bool] = ..., method: _Optional[_Union[PurifyMethod, str]] = ...) -> None: ...

class PurifyImageResponse(_message.Message):
    __slots__ = ("pages", "denoiser_version", "reader_version")
    PAGES_FIELD_NUMBER: _ClassVar[int]
    DENOISER_VERSION_FIELD_NUMBER: _ClassVar[int]
    READER_VERSION_FIELD_NUMBER: _ClassVar[int]
    pages: _containers.RepeatedCompositeFieldContainer[_image_pb2.PurifiedImage]
    denoiser_version: str
    reader_version: str
    def __init__(self, pages: _Optional[_Iterable[_Union[_image_pb2.PurifiedImage, _Mapping]]] = ..., denoiser_version: _Optional[str] = ..., reader_version: _Optional[str] = ...) -> None: ...
