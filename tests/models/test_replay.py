from dataclasses import replace

import numpy as np
import pytest
import torch

from agent_confidence.episode import Boundary
from agent_confidence.models import agreement
from agent_confidence.models.decoder import Decoder
from agent_confidence.models.hub import stored_layers
from agent_confidence.models.replay import replay
from synthetic import make_episode, make_states, make_turn
from tiny_models import DEVICES, naive_pass, random_model

PREFIX = [7, 8]


def episodes():
    random = np.random.default_rng(0)
    for number in range(6):
        lengths = random.integers(3, 90, number % 3 + 1)
        episode = make_episode([make_turn([0.5] * n, reasoning=n % 2 == 0) for n in lengths])
        tokens = random.integers(10, 300, len(episode.token_ids)).tolist()
        tokens[:2] = PREFIX if number % 2 else tokens[:2]
        yield episode.model_copy(update={"id": str(number), "token_ids": tokens})


def assert_as_transformers_gives(results, model):
    assert [result.episode.id for result in results] == list("012345")
    for result in results:
        episode, states = result.episode, result.states
        residuals, logprobs = naive_pass(model, episode.token_ids)
        generated = [p for turn in episode.turns for p in range(turn.start, turn.end)]
        expected = [logprobs[p - 1, episode.token_ids[p]] for p in generated]
        np.testing.assert_allclose(result.logprobs, expected, atol=2e-4)
        assert states.layers == (1, 4)
        for index, turn in enumerate(episode.turns):
            for boundary, at in zip(Boundary, turn.boundaries.positions(), strict=True):
                expected = np.nan if at is None else residuals[at, [1, 4]]
                np.testing.assert_allclose(states.residuals[index, boundary], expected, atol=5e-4)
            action = residuals[turn.boundaries.commitment : turn.boundaries.action + 1]
            np.testing.assert_allclose(
                states.action_means[index], action.mean(0)[[1, 4]], atol=5e-4
            )
            path = np.linalg.norm(np.diff(action[-1], axis=0), axis=1).sum()
            drift = np.linalg.norm(action[-1, -1] - action[-1, 0]) / path
            assert states.drift[index] == pytest.approx(drift, abs=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("family", "step_tokens"), [("llama", 7), ("qwen2", 150), ("llama", 4096)])
def test_replay_equals_a_plain_forward_pass(family, step_tokens, device):
    decoder = Decoder(random_model(family).to(device), [0.25])
    decoder.step_tokens = step_tokens
    assert_as_transformers_gives(list(replay(decoder, episodes(), PREFIX)), random_model(family))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gives_float32_states_within_its_tolerance(dtype, device):
    def replayed(model):
        return replay(Decoder(model, [1]), episodes(), PREFIX)

    model = {"family": "qwen2", "initializer_range": 0.05}
    half, full = replayed(random_model(**model).to(device, dtype)), replayed(random_model(**model))
    for ours, exact in zip(half, full, strict=True):
        assert ours.states.residuals.dtype == np.float32
        gap = agreement.state_gap(ours.episode, ours.states, exact.states)
        assert 0 < gap < agreement.HALF_PRECISION.state


def test_passes_shrink_when_memory_runs_out(monkeypatch):
    decoder = Decoder(random_model(), [0.25])
    step = decoder.step

    def step_in_little_memory(feeds):
        if sum(len(feed.token_ids) for feed in feeds) > 40:
            torch.empty(2**50)
        return step(feeds)

    monkeypatch.setattr(decoder, "step", step_in_little_memory)
    assert_as_transformers_gives(list(replay(decoder, episodes(), PREFIX)), random_model())


def test_the_default_depths_of_real_models():
    assert stored_layers([0.25, 0.5, 0.75, 1], 32) == (8, 16, 24, 32)
    assert stored_layers([0.25, 0.5, 0.75, 1], 30) == (8, 15, 23, 30)
    assert stored_layers([0], 28) == (0, 28)


def test_the_gaps_of_a_worked_example():
    episode = make_episode([make_turn([0.5, 0.5], reasoning=False)])
    gaps = agreement.logprob_gaps(episode, np.log([0.5, 0.5]) + [0.01, -0.03])
    assert gaps == pytest.approx((0.02, 0.03))
    assert "0.03 at most" in agreement.tolerance_for("float32").problem(True, gaps)
    assert agreement.tolerance_for("bfloat16", "float32").problem(True, gaps) is None
    states = make_states(episode)
    longer = replace(states, action_means=states.action_means * 1.5)
    assert agreement.state_gap(episode, longer, states) == pytest.approx(0.5)


def test_only_a_missing_boundary_may_be_not_a_number():
    episode = make_episode([make_turn(reasoning=False)])
    states = make_states(episode)
    assert agreement.all_finite(episode, states)
    states.residuals[0, Boundary.ACTION, 0, 0] = np.nan
    assert not agreement.all_finite(episode, states)
    assert agreement.HALF_PRECISION.problem(
        True, agreement.logprob_gaps(episode, np.full(4, np.nan))
    )
