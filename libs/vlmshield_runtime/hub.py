"""Models that the user names, in a folder or on the Hugging Face hub."""

from contextlib import suppress
from pathlib import Path

from vlmshield.errors import SetupError
from vlmshield_runtime.models import ModelStore

# No code, no pickles, and no second copy of the weights in another format.
_WANTED = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
_UNWANTED = ["onnx/*", "original/*", "consolidated*", "*.fp16.*"]
_WHOLE = "vlmshield-whole"


def hub_folder(source: str, store: ModelStore) -> Path:
    """`source` is a folder, or a repository with an optional `@REVISION`, which is fetched once."""
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    if source.startswith(("/", ".", "~")):
        raise SetupError(f"the model's folder {folder} does not exist")
    from huggingface_hub import snapshot_download  # Slow to import.

    repo, _, revision = source.partition("@")

    def fetch(*, cached: bool) -> Path:
        return Path(
            snapshot_download(
                repo,
                revision=revision or None,
                cache_dir=store.root / "hub",
                allow_patterns=_WANTED,
                ignore_patterns=_UNWANTED,
                local_files_only=cached,
            )
        )

    try:
        if store.offline:
            return fetch(cached=True)
        # The hub client takes a download that was cut short for a whole one.
        with suppress(OSError):
            if ((folder := fetch(cached=True)) / _WHOLE).exists():
                return folder
        folder = fetch(cached=False)
    except Exception as error:  # The hub client raises its HTTP library's errors too.
        raise SetupError(f"cannot load the model {source}: {error}") from None
    with suppress(OSError):  # The folder may be read-only.
        (folder / _WHOLE).touch()
    return folder
