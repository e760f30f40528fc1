"""Generating with `transformers`."""

import io
import itertools
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import torch
import transformers
from PIL import Image
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from vlmshield.chat import build_request
from vlmshield.errors import InvalidInputError, SetupError
from vlmshield_local.batch import Row, can_batch, decode_together
from vlmshield_local.chat import Chat
from vlmshield_local.packed import pack_linear_layers
from vlmshield_runtime.devices import best_device, has_bfloat16
from vlmshield_runtime.hub import hub_folder
from vlmshield_runtime.models import ModelStore

# A batch takes all its memory at the start, however early its replies end.
_MAX_BATCHED_TOKENS = 4_096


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


@dataclass(frozen=True, eq=False)
class Job:
    chat: Chat
    inputs: Any
    prompt_tokens: int
    max_new_tokens: int
    batchable: bool
    streamer: Any
    stop: threading.Event = field(default_factory=threading.Event)
    done: Future[Generated] = field(default_factory=Future)

    def finish(self, written: int) -> None:
        reason = "length" if written == self.max_new_tokens else "stop"
        self.done.set_result(Generated(reason, self.prompt_tokens, written))


class LocalModel:
    def __init__(self, source: str, store: ModelStore) -> None:
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self.name = source if Path(source).expanduser().is_dir() else source.partition("@")[0]
        try:
            self._load(hub_folder(source, store), trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot load the model {source}: {error}") from None
        self._tokenizer = getattr(self._processor, "tokenizer", self._processor)
        if not self._processor.chat_template:
            raise SetupError(f"the model {source} has no chat template")
        markers = "|".join(map(re.escape, self._tokenizer.get_added_vocab().keys() - {""}))
        self._marker = re.compile(f"(?={markers or '$^'})(\\S)")

    def prepare(self, chat: Chat, emit: Callable[[str], None]) -> Job:
        inputs = self._encode(chat)
        prompt_tokens = inputs["input_ids"].shape[1]
        room = self._model.config.get_text_config().max_position_embeddings - prompt_tokens
        if room < 1:
            raise InvalidInputError(
                f"the request has {prompt_tokens:,} tokens, past the model's context"
            )
        limit = min(chat.max_new_tokens, room)
        short = prompt_tokens + limit <= _MAX_BATCHED_TOKENS
        batchable = self._can_batch and short and not chat.temperature
        streamer = _Streamer(self._tokenizer, emit)
        return Job(chat, inputs, prompt_tokens, limit, batchable, streamer)

    def generate(self, jobs: Sequence[Job]) -> None:
        """Takes any number of batchable jobs, or one other."""
        if jobs[0].batchable:
            decode_together(self._model, [self._row(job) for job in jobs])
            return
        (job,) = jobs
        chat = job.chat
        options: dict[str, Any] = {"do_sample": False}
        if chat.temperature:
            options = {"do_sample": True, "temperature": chat.temperature, "top_p": chat.top_p or 1}
        if chat.seed is not None:
            torch.manual_seed(chat.seed)
        output = self._model.generate(
            **job.inputs,
            **options,
            max_new_tokens=job.max_new_tokens,
            streamer=job.streamer,
            stopping_criteria=[lambda ids, *_: ids.new_full((len(ids),), job.stop.is_set()).bool()],
        )
        job.finish(output.shape[1] - job.prompt_tokens)

    def _row(self, job: Job) -> Row:
        ends = torch.tensor(self._model.generation_config.eos_token_id or []).flatten().tolist()
        counter = itertools.count(1)
        job.streamer.put(job.inputs["input_ids"])

        def take(token: int) -> bool:
            job.streamer.put(torch.tensor([token]))
            written = next(counter)
            if token not in ends and written < job.max_new_tokens and not job.stop.is_set():
                return True
            job.streamer.end()
            job.finish(written)
            return False

        return Row(job.inputs["input_ids"][0].tolist(), job.max_new_tokens, take)

    def _load(self, folder: Path, **options: Any) -> None:
        auto: Any = transformers
        kind = auto.AutoConfig.from_pretrained(folder, **options).model_type
        self._sees = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        reader = auto.AutoProcessor if self._sees else auto.AutoTokenizer
        network = auto.AutoModelForImageTextToText if self._sees else auto.AutoModelForCausalLM
        device = best_device()
        gpu = device.type == "cuda"
        self._processor = reader.from_pretrained(folder, **options)
        dtype = "auto" if gpu or (has_bfloat16(device) and not self._sees) else torch.float32
        self._model = network.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, **options
        ).to(device)
        self._can_batch = not self._sees and can_batch(self._model.config)
        if self._can_batch and not gpu and self._model.dtype is torch.bfloat16:
            pack_linear_layers(self._model)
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
