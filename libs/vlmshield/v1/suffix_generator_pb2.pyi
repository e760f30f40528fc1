from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class WriteSuffixRequest(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class WriteSuffixResponse(_message.Message):
    __slots__ = ("suffix", "model_version")
    SUFFIX_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    suffix: str
    model_version: str
    def __init__(self, suffix: _Optional[str] = ..., model_version: _Optional[str] = ...) -> None: ...
