"""`vlmshield train suffix`."""

import asyncio
import hashlib
import random
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
import transformers
from rich.console import Console
from rich.progress import Progress
from safetensors.torch import load_file

from vlmshield.errors import InvalidInputError, ShieldError
from vlmshield_runtime.devices import best_device
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.tasks import all_or_none
from vlmshield_suffix_generator.adapter import ADAPTER_FILE, BASE, read_speech
from vlmshield_suffix_generator.prompts import END, Prompter
from vlmshield_train.judge.examples import Example
from vlmshield_train.suffix.examples import Lessons, draw, warm_texts
from vlmshield_train.suffix.policy import STOP, Episode, Policy
from vlmshield_train.suffix.ppo import Ppo, PpoSettings
from vlmshield_train.suffix.rollouts import Rollouts
from vlmshield_train.suffix.run import WARM_START_FOLDER, Run, Step
from vlmshield_train.suffix.warm import new_speech, warm_batches, warm_start

# The target reads a request once for all of its suffixes, if it caches prefixes.
_SUFFIXES_A_REQUEST = 2
_CANDIDATES_A_ROW = 6
_RANDOM_SHARE = 0.25
_GOOD_ENOUGH = 0.95
_GOOD_STEPS = 10
_REDRAWS = 5


@dataclass(frozen=True)
class Recipe:
    start: Literal["adapter", "warm", "gpt2"] = "adapter"
    """What PPO starts from: the adapter in use, a supervised warm start, or plain GPT-2."""
    steps: int = 100
    epochs: int = 2
    """Of the warm start."""
    seed: int = 0


def load_gpt2(base_folder: Path) -> Any:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    # GPT-2's own activation in one kernel, and the attention whose gradient is fastest on a CPU.
    return transformers.GPT2Model.from_pretrained(
        base_folder, activation_function="gelu_pytorch_tanh", attn_implementation="eager"
    )


class Trainer:
    def __init__(
        self, lessons: Lessons, out: Path, store: ModelStore, in_use: Path, recipe: Recipe
    ) -> None:
        """`in_use` is the folder of the adapter that the server would load."""
        self._lessons, self._out, self._store = lessons, out, store
        self._in_use, self._recipe = in_use, recipe
        self._settings = PpoSettings()
        torch.manual_seed(recipe.seed)
        base_folder = store.require(BASE)
        self._prompter = Prompter(base_folder)
        fresh = recipe.start != "adapter"
        self._speech = new_speech(self._prompter) if fresh else read_speech(in_use)
        self._policy = Policy(load_gpt2(base_folder), self._speech.tokens, best_device())
        self._ppo = Ppo(self._policy, self._settings)
        self._run = Run(out, self._policy, self._ppo, self._speech, recipe.seed)
        self._progress = Progress(console=Console(stderr=True))

    async def train(self, rollouts: Rollouts) -> None:
        run, recipe, lessons = self._run, self._recipe, self._lessons
        rows = "\0".join(example.text for example in [*lessons.attacks, *lessons.lookalikes])
        same = {
            "--start": recipe.start,
            "--data": hashlib.sha256(rows.encode()).hexdigest(),
            "model": await rollouts.target.name(),
        }
        with self._progress as progress:
            if run.resume(same) and run.warming is None:
                progress.print(f"Resuming after step {len(run.history)}.")
            else:
                # So that a wrong address or key fails now, and not after the warm start.
                await rollouts.rewards([await rollouts.purify(lessons.lookalikes[0])], [""])
                await self._begin()
            task = progress.add_task("PPO", total=recipe.steps, completed=len(run.history))
            while len(run.history) < recipe.steps and not self._good_enough():
                step = await self._step_on_usable_rows(rollouts)
                run.history.append(step)
                self._save()
                progress.advance(task)
                progress.print(
                    f"step {len(run.history)}: reward {step.attack_reward:.2f} on attacks and "
                    f"{step.lookalike_reward:.2f} on look-alikes, KL {step.kl:.1f}"
                )
            self._save()

    async def _begin(self) -> None:
        # A generator of its own, so that a resumed warm start meets the same batches.
        policy, rng, progress = self._policy, random.Random(self._recipe.seed), self._progress
        if self._recipe.start == "adapter":
            policy.load_tuned(load_file(self._in_use / ADAPTER_FILE))
        elif self._recipe.start == "warm":
            texts = await asyncio.to_thread(
                warm_texts, self._lessons.warm, self._store, rng, progress
            )
            batches = warm_batches(policy, self._prompter, texts, self._recipe.epochs, rng)
            for state in warm_start(policy, batches, self._run.warming, progress):
                self._run.warming = state
                self._run.checkpoint()
                await asyncio.sleep(0)  # Where Ctrl-C can land.
            self._run.warming = None
            self._run.export(self._out / WARM_START_FOLDER)
        self._run.checkpoint()

    async def _step_on_usable_rows(self, rollouts: Rollouts) -> Step:
        """A row that is too long or has a broken image would otherwise end every resumed run too."""
        for _ in range(_REDRAWS):
            try:
                return await self._step(rollouts)
            except ShieldError as error:
                if error.status != InvalidInputError.status:
                    raise
                self._progress.print(f"Drawing other rows: {error}", markup=False)
        return await self._step(rollouts)

    async def _step(self, rollouts: Rollouts) -> Step:
        policy, settings, rng = self._policy, self._settings, self._run.rng
        torch.manual_seed(rng.getrandbits(63))  # So that one generator is all there is to resume.
        half = settings.batch // 2
        pools = self._lessons.attacks, self._lessons.lookalikes
        examples = [one for pool in pools for one in self._draw(pool, half // _SUFFIXES_A_REQUEST)]
        distinct = await all_or_none(map(rollouts.purify, examples))
        requests = [request for request in distinct for _ in range(_SUFFIXES_A_REQUEST)]
        episodes = policy.sample(
            [self._prompter.prompt(request.text) for request in requests],
            self._speech.max_tokens,
            settings.temperature,
            settings.top_p,
        )
        written = [policy.spell(episode.choices) for episode in episodes]
        self._run.recent.extend([token for token in ids if token != END] for ids in written)
        rewards = await rollouts.rewards(requests, [*map(self._prompter.decode, written)])
        return Step(fmean(rewards[:half]), fmean(rewards[half:]), self._ppo.step(episodes, rewards))

    def _draw(self, pool: list[Example], count: int) -> list[Example]:
        """Mostly rows on which the policy wavers. Where it always says the same, it learns nothing."""
        rows = [draw(pool, self._run.rng) for _ in range(_CANDIDATES_A_ROW * count)]
        episodes = [Episode(self._prompter.prompt(row.text), [STOP]) for row in rows]
        with torch.no_grad():
            sureness = self._policy(episodes)[0][:, 0].softmax(-1).amax(-1)
        sureness[: int(count * _RANDOM_SHARE)] = 0
        return [rows[place] for place in sureness.argsort()[:count]]

    def _good_enough(self) -> bool:
        recent = self._run.history[-_GOOD_STEPS:]
        return len(recent) == _GOOD_STEPS and fmean(step.reward for step in recent) >= _GOOD_ENOUGH

    def _save(self) -> None:
        self._run.checkpoint()
        self._run.export(self._out)
        self._run.plot()
