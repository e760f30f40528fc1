"""PPO on a toy reward, with a tiny GPT-2. It runs on a GPU where there is one."""

from statistics import fmean

import pytest
import torch
import transformers

from vlmshield_runtime.devices import best_device
from vlmshield_train.suffix.policy import Episode, Policy, chosen
from vlmshield_train.suffix.ppo import Ppo, PpoSettings

TOKENS = list(range(8))
WANTED = {(20, 9): [3, 5], (9, 9, 21, 9): [6, 2]}
"""Each prompt has its own right suffix, whose second token pays only after the first."""


@pytest.fixture
def policy():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=32, n_positions=16, n_embd=64, n_layer=2, n_head=2, initializer_range=0.1
    )
    return Policy(transformers.GPT2Model(config), TOKENS, best_device())


def score(episode):
    wanted = WANTED[tuple(episode.prompt)]
    return 0.5 * (episode.choices[:1] == wanted[:1]) + 0.5 * (episode.choices == wanted)


def learn(policy, steps, **settings):
    ppo, history = Ppo(policy, PpoSettings(learning_rate=5e-4, minibatch=32, **settings)), []
    for _ in range(steps):
        episodes = policy.sample([*map(list, WANTED)] * 32, 2, PpoSettings.temperature, 1.0)
        rewards = [*map(score, episodes)]
        history.append((fmean(rewards), ppo.step(episodes, rewards)))
    return history


def test_ppo_learns_a_different_suffix_for_each_prompt(policy):
    (first, no_drift), *_, (last, drift) = learn(policy, 30)

    assert first < 0.3
    assert last > 0.9
    assert no_drift == pytest.approx(0, abs=1e-3)
    assert drift > 1
    right = [Episode(list(prompt), wanted) for prompt, wanted in WANTED.items()]
    assert policy(right)[1].min() > 0.75  # The critic has learned what to expect.


def test_a_heavy_kl_penalty_keeps_the_policy_near_the_original(policy):
    assert max(drift for _, drift in learn(policy, 15, kl_penalty=5)[-5:]) < 0.5


def test_sampling_and_scoring_agree_whatever_the_padding(policy):
    episodes = policy.sample([[20, 9], [9, 9, 21, 9, 4, 4, 4]], 4, 1e-4, 1.0)

    logits, _ = policy(episodes)

    likelihood, real = chosen(logits, episodes)
    best = logits.log_softmax(-1).amax(-1)
    assert torch.allclose(likelihood[real], best[real], atol=0.05)
