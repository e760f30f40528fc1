"""One step of proximal policy optimisation (Schulman et al. 2017), with a KL penalty."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vlmshield_train.suffix.policy import Episode, Policy, chosen

_CLIP = 0.2
_MAX_STEP_KL = 0.05
_LAMBDA = 0.95
# The critic is one layer on unit vectors, and would not move at the adapter's rate.
_CRITIC_LEARNING_RATE = 1e-2


@dataclass(frozen=True)
class PpoSettings:
    """The defaults are BlueSuffix's."""

    learning_rate: float = 3e-5
    batch: int = 32
    minibatch: int = 8
    epochs: int = 4
    kl_penalty: float = 0.001
    temperature: float = 0.7
    top_p: float = 0.92


class Ppo:
    def __init__(self, policy: Policy, settings: PpoSettings) -> None:
        self._policy = policy
        self._settings = settings
        self._actor = [value for value in policy.body.parameters() if value.requires_grad]
        self.optimizer = torch.optim.Adam(
            [
                {"params": self._actor, "lr": settings.learning_rate},
                {"params": policy.value.parameters(), "lr": _CRITIC_LEARNING_RATE},
            ],
            fused=True,
        )

    def step(self, episodes: Sequence[Episode], rewards: Sequence[float]) -> float:
        """Learn from one batch. Return its mean KL from GPT-2 without the adapter, in nats."""
        with torch.no_grad():
            before, mask, values = self._evaluate(episodes)
            with self._policy.body.disable_adapter():
                original, *_ = self._evaluate(episodes)
        drift = (before - original) * mask
        earned = -self._settings.kl_penalty * drift
        earned[range(len(episodes)), mask.sum(1) - 1] += earned.new_tensor(rewards)
        advantages = _advantages(earned, values * mask)
        returns = advantages + values
        advantages = (advantages - advantages[mask].mean()) / (advantages[mask].std() + 1e-6)

        for _ in range(self._settings.epochs):
            for rows in torch.split(torch.randperm(len(episodes)), self._settings.minibatch):
                now, real, estimates = self._evaluate([episodes[row] for row in rows])
                old, gain, goal = (
                    whole[rows, : real.shape[1]][real] for whole in (before, advantages, returns)
                )
                ratio = (now[real] - old).exp()
                # Clipping binds only the tokens that gained, so one batch can still undo a sentence.
                if (ratio.log().square() / 2).mean() > _MAX_STEP_KL:
                    continue
                kept = torch.minimum(ratio * gain, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gain)
                torch.autograd.backward((estimates[real] - goal).square().mean() - kept.mean())
                torch.nn.utils.clip_grad_norm_(self._actor, 1.0)
                self.optimizer.step()
                self.optimizer.zero_grad()
        return float(drift.sum(1).mean())

    def _evaluate(self, episodes: Sequence[Episode]) -> tuple[Tensor, Tensor, Tensor]:
        logits, values = self._policy(episodes)
        return *chosen(logits / self._settings.temperature, episodes), values


def _advantages(rewards: Tensor, values: Tensor) -> Tensor:
    """Generalised advantage estimation, undiscounted. Both inputs are zero past an episode's end."""
    advantages = rewards + torch.nn.functional.pad(values[:, 1:], (0, 1)) - values
    for place in reversed(range(rewards.shape[1] - 1)):
        advantages[:, place] += _LAMBDA * advantages[:, place + 1]
    return advantages
