from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from agent_confidence.errors import HarnessFault
from agent_confidence.models import job
from agent_confidence.models.attention import _attend_fused, attend_plainly
from agent_confidence.models.decoder import Decoder
from agent_confidence.models.drafting import as_text, draft
from agent_confidence.models.engine import Request, Stop
from agent_confidence.models.loading import FAMILIES
from agent_confidence.models.local import LocalEngine
from tiny_models import DEVICES, chat, naive_pass, random_model, setting

PREFIX = list(range(20, 90))


def engine_for(model, step_tokens=96, **values):
    decoder = Decoder(model, [0, 0.5])
    decoder.step_tokens = step_tokens
    return closing(LocalEngine(setting(**values), chat(), decoder))


def converse(engine, number, temperature=0.0):
    """Three turns of random lengths. Every third conversation doesn't start with the prefix."""
    random = np.random.default_rng(number)
    tokens, turns = [] if number % 3 == 0 else list(PREFIX), []
    with closing(engine.converse(PREFIX)) as conversation:
        for turn in range(3):
            tokens = tokens + random.integers(20, 300, random.integers(1, 110)).tolist()
            request = Request(tokens, int(random.integers(1, 25)), temperature, number * 3 + turn)
            turns.append((len(tokens), conversation.generate(request)))
            tokens = tokens + turns[-1][1].token_ids
    return tokens, turns


def run_together(engine, count=7, **options):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda number: converse(engine, number, **options), range(count)))


def assert_as_transformers_gives(results, model, greedy=True):
    for tokens, turns in results:
        residuals, logprobs = naive_pass(model, tokens)
        path = np.linalg.norm(np.diff(residuals, axis=1), axis=-1).sum(1)
        drift = np.linalg.norm(residuals[:, -1] - residuals[:, 0], axis=-1) / path
        for start, generation in turns:
            rows = np.arange(len(generation.token_ids)) + start - 1
            top = np.argsort(-logprobs[rows], axis=1)[:, :5]
            assert generation.top_ids == top.tolist()
            assert not greedy or generation.token_ids == top[:, 0].tolist()
            close = {"atol": 2e-4, "rtol": 1e-4}
            chosen = logprobs[rows, generation.token_ids]
            np.testing.assert_allclose(generation.logprobs, chosen, **close)
            np.testing.assert_allclose(
                generation.top_logprobs, logprobs[rows[:, None], top], **close
            )
            expected = residuals[rows][:, [0, 2, 4]]
            np.testing.assert_allclose(generation.trace.residuals, expected, **close)
            np.testing.assert_allclose(generation.trace.drift, drift[rows], **close)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_batched_turns_equal_a_plain_forward_pass(family, device):
    with engine_for(random_model(family).to(device)) as engine:
        assert_as_transformers_gives(run_together(engine), random_model(family))


def test_the_attention_that_a_gpu_uses_equals_the_fused_one():
    torch.manual_seed(0)
    query, keys, values = torch.randn(1, 2, 6, 8), torch.randn(1, 2, 9, 8), torch.randn(1, 2, 9, 8)
    mask = torch.full((6, 9), -torch.inf).triu(4)
    arguments = query, keys, values, mask, 0.3
    torch.testing.assert_close(attend_plainly(*arguments), _attend_fused(*arguments))


def record_steps(engine, monkeypatch, fail=lambda feeds: False):
    steps, step = [], engine._decoder.step

    def recorded(feeds):
        if fail(feeds):
            raise torch.OutOfMemoryError
        reserved = sum(conversation.reserved for conversation in engine._conversations)
        steps.append([(len(feed.token_ids), reserved) for feed in feeds])
        return step(feeds)

    monkeypatch.setattr(engine._decoder, "step", recorded)
    return steps


def test_no_token_is_fed_twice(monkeypatch):
    monkeypatch.setattr(job, "draft", lambda *_: [])
    with engine_for(random_model()) as engine:
        steps = record_steps(engine, monkeypatch)
        results = run_together(engine)
    own = [len(tokens) - 1 - (len(PREFIX) if i % 3 else 0) for i, (tokens, _) in enumerate(results)]
    assert sum(fed for step in steps for fed, _ in step) <= len(PREFIX) + sum(own)
    assert max(map(len, steps)) > 1


def test_what_another_episode_has_read_is_copied(monkeypatch):
    monkeypatch.setattr(job, "draft", lambda *_: [])
    schema = PREFIX + list(range(100, 296))
    with engine_for(random_model()) as engine:
        steps = record_steps(engine, monkeypatch)
        with engine._changed:  # So that the engine finds both at once.
            jobs = [
                engine.submit(engine.converse(PREFIX), Request(schema + [last] * 5, 12))
                for last in (40, 41)
            ]
        replies = [(len(each.request.token_ids), each.result.result()) for each in jobs]
    assert sum(fed for step in steps for fed, _ in step) < len(schema) + 2 * (5 + 12) + 10
    results = [(each.sequence, [reply]) for each, reply in zip(jobs, replies, strict=True)]
    assert_as_transformers_gives(results, random_model())


def test_a_small_budget_holds_and_changes_no_result(monkeypatch):
    with engine_for(random_model(), memory_gb=450 * 512 / 2**30) as engine:
        assert engine.budget_tokens == 450
        steps = record_steps(engine, monkeypatch)
        results = run_together(engine)
    assert max(step[0][1] for step in steps) <= 450
    assert_as_transformers_gives(results, random_model())


def test_a_newcomer_waits_while_idle_episodes_hold_the_budget():
    with engine_for(random_model(), memory_gb=100 * 512 / 2**30) as engine:
        idle = engine.converse()
        idle.generate(Request(PREFIX, 2))
        waiting = engine.submit(engine.converse(), Request(PREFIX, 2))
        idle.generate(Request(PREFIX, 3))
        assert not waiting.result.done()
        idle.close()
        assert len(waiting.result.result().token_ids) == 2


def test_the_batch_shrinks_when_memory_runs_out(monkeypatch):
    def too_large(feeds):
        return len(feeds) > 2 or sum(len(feed.token_ids) for feed in feeds) > 80

    with engine_for(random_model()) as engine:
        record_steps(engine, monkeypatch, too_large)
        results = run_together(engine)
        assert engine.budget_tokens < 1000
    assert_as_transformers_gives(results, random_model())


def test_no_memory_for_even_one_episode_is_a_harness_fault(monkeypatch):
    with engine_for(random_model()) as engine:
        record_steps(engine, monkeypatch, lambda feeds: True)
        with pytest.raises(HarnessFault, match="OutOfMemory"):
            converse(engine, 0)


def test_logits_that_are_not_finite_are_a_harness_fault():
    model = random_model()
    model.lm_head.weight.data[5] = torch.nan
    with engine_for(model) as engine, pytest.raises(HarnessFault, match="not finite"):
        converse(engine, 0)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_right_and_wrong_drafts_change_nothing(monkeypatch, temperature):
    monkeypatch.setattr(job, "draft", lambda *_: [])
    with engine_for(random_model()) as engine:
        plain_steps = record_steps(engine, monkeypatch)
        tokens, _ = converse(engine, 1, temperature)

    def right_for_three(text, _):
        return [*tokens[len(text) : len(text) + 3], 21, 22]

    monkeypatch.setattr(job, "draft", right_for_three)
    with engine_for(random_model()) as engine:
        steps = record_steps(engine, monkeypatch)
        result = converse(engine, 1, temperature)
    assert result[0] == tokens
    assert len(steps) < len(plain_steps)
    assert_as_transformers_gives([result], random_model(), greedy=not temperature)


def test_a_draft_copies_what_followed_last_time_while_that_is_likely():
    sequence = as_text([1, 2, 3, 4, 5, 6, 7, 9, 1, 2, 3, 4])
    assert draft(sequence, 0.4) == [5, 6]  # 4/6, then 4/6 * 5/7, then under 0.4
    assert draft(sequence, 0.7) == []
    assert draft(as_text([1, 2, 3]), 0.0) == []


def test_sampling_follows_the_tempered_distribution():
    prompt, temperature = [30, 31, 32], 0.5
    expected = torch.tensor(naive_pass(random_model(), prompt)[1][-1] / temperature).softmax(-1)
    with engine_for(random_model()) as engine:

        def draw(seed):
            with closing(engine.converse()) as conversation:
                return conversation.generate(Request(prompt, 1, temperature, seed)).token_ids[0]

        with ThreadPoolExecutor(32) as pool:
            drawn = list(pool.map(draw, range(600)))
    assert np.abs(np.bincount(drawn, minlength=300) / 600 - expected.numpy()).max() < 0.05
    assert expected.max() > 0.1


def test_generation_stops_with_the_token_that_completes_the_stop():
    with engine_for(random_model()) as engine:
        conversation = engine.converse()
        free = conversation.generate(Request(PREFIX, 8))
        assert free.finish == "length"
        text = chat().decode(free.token_ids[:4])
        stop = Stop(text[-1], lambda generated: generated == text)
        stopped = conversation.generate(Request(PREFIX, 8, stop=stop))
    assert (stopped.token_ids, stopped.finish) == (free.token_ids[:4], "action")


def test_a_closed_engine_refuses_work():
    with engine_for(random_model()) as engine:
        conversation = engine.converse()
    with pytest.raises(HarnessFault, match="closed"):
        conversation.generate(Request(PREFIX, 2))


def test_a_sliding_window_limits_the_context():
    assert Decoder(random_model("mistral", sliding_window=64), [1]).context_limit == 64
    assert Decoder(random_model("qwen2"), [1]).context_limit == 2048
