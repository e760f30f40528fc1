"""Generating with `transformers`."""

import io
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import torch
import transformers
from PIL import Image
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from vlmshield.chat import build_request
from vlmshield.errors import InvalidInputError, SetupError
from vlmshield_local.chat import Chat


@dataclass(frozen=True)
class Generated:
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int


class _Streamer(transformers.TextStreamer):
    def __init__(self, tokenizer: Any, emit: Callable[[str], None]) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self._emit = emit
        self._begun = False

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        if text := text if self._begun else text.lstrip():
            self._begun = True
            self._emit(text)


class LocalModel:
    def __init__(self, source: str, cache_dir: Path, *, offline: bool) -> None:
        """`source` is a folder, or a repository on the hub with an optional `@REVISION`."""
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        folder = Path(source).expanduser()
        if source.startswith(("/", ".", "~")) and not folder.is_dir():
            raise SetupError(f"the model's folder {folder} does not exist")
        self.name, _, revision = (str(folder), "", "") if folder.is_dir() else source.partition("@")
        options = {
            "cache_dir": cache_dir,
            "revision": revision or "main",
            "trust_remote_code": False,
        }
        try:
            try:
                self._load(**options, local_files_only=True)
            except OSError:
                if offline:
                    raise
                self._load(**options)
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot load the model {source}: {error}") from None
        self._tokenizer = getattr(self._processor, "tokenizer", self._processor)
        if not self._processor.chat_template:
            raise SetupError(f"the model {source} has no chat template")
        markers = "|".join(map(re.escape, self._tokenizer.get_added_vocab().keys() - {""}))
        self._marker = re.compile(f"(?={markers or '$^'})(\\S)")

    def generate(self, chat: Chat, emit: Callable[[str], None], stop: threading.Event) -> Generated:
        inputs = self._encode(chat)
        prompt_tokens = inputs["input_ids"].shape[1]
        room = self._model.config.get_text_config().max_position_embeddings - prompt_tokens
        if room < 1:
            raise InvalidInputError(
                f"the request has {prompt_tokens:,} tokens, past the model's context"
            )
        options: dict[str, Any] = {"do_sample": False}
        if chat.temperature:
            options = {"do_sample": True, "temperature": chat.temperature, "top_p": chat.top_p or 1}
        if chat.seed is not None:
            torch.manual_seed(chat.seed)
        limit = min(chat.max_new_tokens, room)
        output = self._model.generate(
            **inputs,
            **options,
            max_new_tokens=limit,
            streamer=_Streamer(self._tokenizer, emit),
            stopping_criteria=[lambda ids, *_: ids.new_full((len(ids),), stop.is_set()).bool()],
        )
        written = output.shape[1] - prompt_tokens
        return Generated("length" if written == limit else "stop", prompt_tokens, written)

    def _load(self, **options: Any) -> None:
        auto: Any = transformers
        kind = auto.AutoConfig.from_pretrained(self.name, **options).model_type
        self._sees = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        reader = auto.AutoProcessor if self._sees else auto.AutoTokenizer
        network = auto.AutoModelForImageTextToText if self._sees else auto.AutoModelForCausalLM
        gpu = torch.cuda.is_available()
        self._processor = reader.from_pretrained(self.name, **options)
        self._model = network.from_pretrained(
            self.name, dtype="auto" if gpu else torch.float32, use_safetensors=True, **options
        ).to("cuda" if gpu else "cpu")
        images = getattr(self._processor, "image_processor", None)
        if images and not gpu and hasattr(images, "do_image_splitting"):
            images.do_image_splitting = False  # Or one picture is up to 17, at a second each.

    def _encode(self, chat: Chat) -> Any:
        turns, images = [], []
        for given, message in zip(
            chat.messages, build_request(chat.messages).messages, strict=True
        ):
            parts: list[dict[str, str]] = []
            for part in message.parts:
                if part.HasField("image"):
                    images.append(self._open(part.image.data))
                    parts.append({"type": "image"})
                elif part.text:
                    # A user who types the template's own markers gets those characters, not a turn.
                    text = self._marker.sub(r"\1 ", part.text)
                    after_text = bool(parts) and "text" in parts[-1]
                    parts.append({"type": "text", "text": "\n\n" * after_text + text})
            role = "system" if given["role"] == "developer" else given["role"]
            content = parts if self._sees and parts else "".join(part["text"] for part in parts)
            turns.append({"role": role, "content": content})
        try:
            prompt = self._processor.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=False
            )
        except jinja2.TemplateError as error:
            raise InvalidInputError(
                f"the model's chat template refuses the messages: {error}"
            ) from None
        pictures = {"images": images} if images else {}
        inputs = self._processor(
            text=prompt, **pictures, add_special_tokens=False, return_tensors="pt"
        )
        return inputs.to(self._model.device)

    def _open(self, data: bytes) -> Image.Image:
        if not self._sees:
            raise InvalidInputError(f"the model {self.name} takes no images")
        try:
            return Image.open(io.BytesIO(data)).convert("RGB")
        except (OSError, Image.DecompressionBombError):
            raise InvalidInputError("an image cannot be read") from None
