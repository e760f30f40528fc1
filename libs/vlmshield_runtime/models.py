"""Where model weights are, and whether they are whole."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from vlmshield.errors import SetupError

_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class ModelFile:
    size_bytes: int
    sha256: str


@dataclass(frozen=True)
class HubSource:
    repo: str
    revision: str


@dataclass(frozen=True)
class Model:
    """A set of files, pinned by checksum, from the Hugging Face hub or in a local folder."""

    name: str
    source: HubSource | Path
    files: Mapping[str, ModelFile]

    @property
    def version(self) -> str:
        checksums = "".join(self.files[name].sha256 for name in sorted(self.files))
        return hashlib.sha256(checksums.encode()).hexdigest()[:12]


def describe_file(path: Path) -> ModelFile:
    with path.open("rb") as file:
        return ModelFile(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


def write_manifest(folder: Path, names: list[str]) -> None:
    """Pin the files that training wrote, for `fitted_model` to read."""
    files = {name: vars(describe_file(folder / name)) for name in names}
    (folder / _MANIFEST).write_text(json.dumps(files, indent=2) + "\n")


def fitted_model(name: str, folder: Path) -> Model:
    """Describe weights that `vlmshield train` wrote."""
    try:
        listed = json.loads((folder / _MANIFEST).read_bytes())
        return Model(name, folder, {file: ModelFile(**pin) for file, pin in listed.items()})
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"the {name} weights in {folder} have no readable {_MANIFEST}") from error


class ModelStore:
    """A folder of downloaded models. With the files in place, it never uses the network."""

    def __init__(self, root: Path, *, offline: bool = False) -> None:
        self.root = root
        self.offline = offline

    def folder(self, model: Model) -> Path:
        if isinstance(model.source, Path):
            return model.source
        return self.root / model.source.repo

    def faults(self, model: Model, *, checksums: bool = False) -> dict[str, str]:
        """Say what is wrong with each file that is not whole. Checksums read every byte."""
        faults = {}
        for name, pinned in model.files.items():
            path = self.folder(model) / name
            if not path.is_file():
                faults[name] = "is missing"
            elif (size := path.stat().st_size) != pinned.size_bytes:
                faults[name] = f"has {size:,} of {pinned.size_bytes:,} bytes"
            elif checksums and describe_file(path) != pinned:
                faults[name] = "fails its checksum"
        return faults

    def require(self, model: Model) -> Path:
        """Return the model's folder, downloading files that are absent. Damaged ones are an error."""
        if isinstance(model.source, HubSource) and not self.offline:
            absent = [name for name in model.files if not (self.folder(model) / name).exists()]
            self._download(model, model.source, absent)
        self._check(model, checksums=isinstance(model.source, Path))
        return self.folder(model)

    def repair(self, model: Model) -> None:
        """Download whatever is absent or damaged."""
        if isinstance(model.source, HubSource):
            self._download(model, model.source, list(self.faults(model, checksums=True)))
        else:
            self._check(model, checksums=True)

    def _check(self, model: Model, *, checksums: bool) -> None:
        if faults := self.faults(model, checksums=checksums):
            found = "; ".join(f"{name} {fault}" for name, fault in faults.items())
            remedy = (
                "run `vlmshield models download`"
                if isinstance(model.source, HubSource)
                else "install or train it again"
            )
            raise SetupError(f"model {model.name} in {self.folder(model)}: {found}; {remedy}")

    def _download(self, model: Model, source: HubSource, names: list[str]) -> None:
        for name in names:
            from huggingface_hub import hf_hub_download  # Slow to import, and rarely needed.

            try:
                path = hf_hub_download(
                    source.repo,
                    name,
                    revision=source.revision,
                    local_dir=self.folder(model),
                    force_download=(self.folder(model) / name).exists(),
                )
            except Exception as error:  # The hub client raises its HTTP library's errors too.
                raise SetupError(f"could not download {name} of {source.repo}: {error}") from error
            if describe_file(Path(path)) != model.files[name]:
                Path(path).unlink()
                raise SetupError(f"the download of {name} of {source.repo} fails its checksum")
