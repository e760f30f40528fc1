"""A training run's folder: the checkpoint to resume from, the adapter to serve, and the curves."""

import io
import json
import random
from collections import Counter, deque
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import torch
from matplotlib.figure import Figure
from safetensors.torch import save

from vlmshield.errors import SetupError
from vlmshield_runtime.files import write_whole
from vlmshield_runtime.models import write_manifest
from vlmshield_suffix_generator.adapter import ADAPTER_FILE, SPEECH_FILE, Speech
from vlmshield_train.suffix.policy import Policy
from vlmshield_train.suffix.ppo import Ppo
from vlmshield_train.suffix.warm import State

CHECKPOINT_FILE = "checkpoint.pt"
WARM_START_FOLDER = "warm-start"
_HISTORY_FILE = "history.jsonl"
_CURVES_FILE = "curves.png"
_SMOOTHING_STEPS = 10
_RECENT_SUFFIXES = 320
_USUAL_SUFFIXES = 12


@dataclass(frozen=True)
class Step:
    attack_reward: float
    lookalike_reward: float
    kl: float

    @property
    def reward(self) -> float:
        return (self.attack_reward + self.lookalike_reward) / 2


class Run:
    def __init__(self, out: Path, policy: Policy, ppo: Ppo, speech: Speech, seed: int) -> None:
        self._out, self._policy, self._ppo, self._speech = out, policy, ppo, speech
        self.rng = random.Random(seed)
        self.history: list[Step] = []
        self.warming: State | None = None
        """Set while the warm start is unfinished."""
        self.recent: deque[list[int]] = deque(maxlen=_RECENT_SUFFIXES)

    def resume(self, recipe: dict[str, str]) -> bool:
        """Load the checkpoint, if there is one. `recipe` holds what must not have changed since."""
        self._recipe, path = recipe, self._out / CHECKPOINT_FILE
        if not path.exists():
            return False
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if changed := [
            name for name, value in recipe.items() if saved["recipe"].get(name) != value
        ]:
            raise SetupError(
                f"{self._out} holds a run with another {' and '.join(changed)}; choose a new --out"
            )
        self._policy.load_tuned(saved["tuned"])
        self._ppo.optimizer.load_state_dict(saved["optimizer"])
        self.rng.setstate(saved["rng"])
        self.history = [Step(**step) for step in saved["history"]]
        self.recent.extend(saved["recent"])
        self.warming = saved["warming"]
        return True

    def checkpoint(self) -> None:
        state = {
            "recipe": self._recipe,
            "tuned": {name: value.detach() for name, value in self._policy.tuned().items()},
            "optimizer": self._ppo.optimizer.state_dict(),
            "rng": self.rng.getstate(),
            "history": [*map(asdict, self.history)],
            "warming": self.warming,
            "recent": list(self.recent),
        }
        torch.save(state, file := io.BytesIO())
        write_whole(self._out / CHECKPOINT_FILE, file.getvalue())

    def export(self, folder: Path) -> None:
        tensors = {
            name: value.detach().half().cpu() for name, value in self._policy.tuned().items()
        }
        write_whole(folder / ADAPTER_FILE, save(tensors))
        counts = Counter(map(tuple, self.recent)).most_common(_USUAL_SUFFIXES)
        speech = self._speech.model_copy(update={"usual": [list(ids) for ids, _ in counts]})
        write_whole(folder / SPEECH_FILE, speech.model_dump_json().encode() + b"\n")
        write_manifest(folder, [ADAPTER_FILE, SPEECH_FILE])

    def plot(self) -> None:
        lines = (json.dumps(asdict(step)) + "\n" for step in self.history)
        write_whole(self._out / _HISTORY_FILE, "".join(lines).encode())
        figure = Figure((9, 3.2), layout="constrained")
        rewards, drift = figure.subplots(1, 2)
        steps = range(1, len(self.history) + 1)
        for axes, label, values in (
            (rewards, "attacks", [step.attack_reward for step in self.history]),
            (rewards, "look-alikes", [step.lookalike_reward for step in self.history]),
            (drift, "KL", [step.kl for step in self.history]),
        ):
            means = [fmean(values[max(end - _SMOOTHING_STEPS, 0) : end]) for end in steps]
            (line,) = axes.plot(steps, means, label=label)
            axes.scatter(steps, values, s=6, alpha=0.3, color=line.get_color())
            axes.set_xlabel(f"PPO step (lines: mean of {_SMOOTHING_STEPS})")
        rewards.set(title="Reward", ylim=(0, 1.02))
        rewards.legend(loc="lower right")
        drift.set(title="KL from GPT-2 on the same words, nats")
        figure.savefig(file := io.BytesIO(), format="png", dpi=90, metadata={"Software": None})
        write_whole(self._out / _CURVES_FILE, file.getvalue())
