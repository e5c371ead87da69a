from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch

from agent_confidence.errors import HarnessFault
from agent_confidence.models.decoder import Decoder
from agent_confidence.models.engine import Request, Stop
from agent_confidence.models.fast import engine as fast_engine
from agent_confidence.models.fast.attention import KVCache
from agent_confidence.models.fast.engine import draft
from agent_confidence.models.local import open_local_engine
from polling import eventually
from tiny_models import (
    FAMILIES,
    PATHS,
    chat,
    decoder_for,
    family_model,
    naive_pass,
    random_model,
    setting,
)

PREFIX = list(range(20, 90))
each_path = pytest.mark.parametrize(("path", "device"), PATHS)


def engine_for(model, path="fast", step_tokens=96, **values):
    decoder = decoder_for(model, path)
    decoder.step_tokens = step_tokens
    return closing(open_local_engine(setting(**values), chat(), decoder))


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


@pytest.mark.parametrize("family", FAMILIES)
def test_batched_turns_equal_a_plain_forward_pass(family):
    with engine_for(family_model(family), FAMILIES[family][0]) as engine:
        assert engine.versions() == {"path": FAMILIES[family][0]}
        assert_as_transformers_gives(run_together(engine, 4), family_model(family))


@each_path
def test_each_path_draws_the_same_tokens_whatever_the_batch(path, device):
    with engine_for(random_model().to(device), path) as engine:
        together = run_together(engine, temperature=1.0)
    assert_as_transformers_gives(together, random_model(), greedy=False)
    with engine_for(random_model()) as engine:
        assert converse(engine, 2, 1.0)[0] == together[2][0]


def plain_passes(monkeypatch, most_rows=99):
    rows, forward = [], Decoder.forward

    def recorded(decoder, *args, **inputs):
        if len(inputs["input_ids"]) > most_rows and inputs["input_ids"].shape[1] == 1:
            raise torch.OutOfMemoryError
        rows.append(len(inputs["input_ids"]))
        return forward(decoder, *args, **inputs)

    monkeypatch.setattr(Decoder, "forward", recorded)
    return rows


@pytest.mark.parametrize(("most_rows", "pads"), [(99, True), (2, True), (99, False)])
def test_the_plain_path_batches_as_far_as_memory_and_the_model_allow(monkeypatch, most_rows, pads):
    monkeypatch.setattr(Decoder, "ignores_padding", pads)
    rows, prompts = plain_passes(monkeypatch, most_rows), [PREFIX[: 9 + n // 2] for n in range(6)]
    with engine_for(random_model(), "forced plain") as engine:
        with engine._changed:  # So that the engine finds all at once.
            jobs = [
                engine.submit(engine.converse(), Request(prompt, 3 + n))
                for n, prompt in enumerate(prompts)
            ]
        results = [(j.sequence, [(len(j.request.token_ids), j.result.result())]) for j in jobs]
    assert_as_transformers_gives(results, random_model())
    assert max(rows) == (6 if pads else 2)
    lengths = [len(reply.token_ids) for _, [(_, reply)] in results]
    unfinished = [sum(length > step for length in lengths) for step in range(max(lengths))]
    assert (rows == unfinished) == (most_rows > 2 and pads)


@each_path
def test_a_watched_token_is_reported_to_the_request_that_asked(path, device):
    expected = naive_pass(random_model(), PREFIX)[1][-1]
    least = int(expected.argmin())
    with engine_for(random_model().to(device), path) as engine:
        with engine._changed:
            asked = [Request(PREFIX, 1, top_k=20, watch=(least,)), Request(PREFIX, 1)]
            jobs = [engine.submit(engine.converse(), request) for request in asked]
        watching, usual = (job.result.result() for job in jobs)
    assert watching.top_ids[0][20:] == [least] and usual.top_ids[0] == watching.top_ids[0][:5]
    assert watching.top_logprobs[0][20] == pytest.approx(expected[least], abs=1e-4)


@pytest.mark.skipif(not psutil.LINUX, reason="this is about GNU OpenMP")
def test_an_engine_ends_its_callers_idle_workers_and_torch_starts_them_again():
    def thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    decoder, threads = decoder_for(random_model(), "fast"), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.ones(10**6).sum()
        with_workers = thread_ids()
        with closing(open_local_engine(setting(), chat(), decoder)):
            assert eventually(lambda: with_workers - thread_ids(), 10)
        assert torch.ones(10**6).sum() == 10**6
    finally:
        torch.set_num_threads(threads)


def record_steps(engine, monkeypatch, fail=lambda feeds: False):
    steps, step = [], engine._decoder.step

    def recorded(feeds, choice):
        if fail(feeds):
            raise torch.OutOfMemoryError
        reserved = sum(conversation.reserved for conversation in engine._conversations)
        steps.append([(len(feed.token_ids), reserved) for feed in feeds])
        return step(feeds, choice)

    monkeypatch.setattr(engine._decoder, "step", recorded)
    return steps


def test_no_token_is_fed_twice(monkeypatch):
    monkeypatch.setattr(fast_engine, "draft", lambda *_: [])
    with engine_for(random_model()) as engine:
        steps = record_steps(engine, monkeypatch)
        results = run_together(engine)
    own = [len(tokens) - 1 - (len(PREFIX) if i % 3 else 0) for i, (tokens, _) in enumerate(results)]
    assert sum(fed for step in steps for fed, _ in step) <= len(PREFIX) + sum(own)
    assert max(map(len, steps)) > 1


def test_what_another_episode_has_read_is_copied(monkeypatch):
    monkeypatch.setattr(fast_engine, "draft", lambda *_: [])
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


def test_the_copy_of_a_growing_cache_counts_towards_the_budget(monkeypatch):
    peaks, resize = [], KVCache.resize

    def recorded(cache, capacity):
        held = sum(conversation.reserved for conversation in engine._conversations)
        if held > cache.capacity:  # One episode alone may exceed the budget.
            peaks.append(held + capacity)
        resize(cache, capacity)

    with engine_for(random_model(), memory_gb=450 * 512 / 2**30) as engine:
        monkeypatch.setattr(KVCache, "resize", recorded)
        older, younger = engine.converse(), engine.converse()
        older.generate(Request(PREFIX, 2))
        younger.generate(Request(PREFIX, 2))
        older.generate(Request(PREFIX * 3, 2))
    assert 0 < max(peaks) <= 450


def test_a_cache_grows_with_its_reply_and_not_to_the_replys_limit(monkeypatch):
    def after_150_tokens(request, reply, chat):
        return "eos" if len(reply) == 150 else None

    monkeypatch.setattr(Request, "reason_to_finish", after_150_tokens)
    with engine_for(random_model()) as engine:
        steps = record_steps(engine, monkeypatch)
        reply = engine.converse().generate(Request(PREFIX, 1000))
    assert len(reply.token_ids) == 150
    assert max(reserved for [(_, reserved)] in steps) <= len(PREFIX) + 150 + 64
    assert_as_transformers_gives([(PREFIX + reply.token_ids, [(70, reply)])], random_model())


def test_no_more_episodes_begin_than_have_room_for_a_reply():
    with engine_for(random_model(), memory_gb=1000 * 512 / 2**30) as engine, engine._changed:
        conversations = [engine.converse() for _ in range(5)]
        for conversation in conversations:
            engine.submit(conversation, Request(PREFIX[:5], 300))
        assert len(engine._admit(conversations)) == 3


@pytest.mark.parametrize(("budget", "is_admitted"), [(450, False), (500, True)])
def test_a_newcomer_leaves_room_to_copy_the_largest_cache(budget, is_admitted):
    with engine_for(random_model(), memory_gb=budget * 512 / 2**30) as engine, engine._changed:
        older, newcomer = engine.converse(), engine.converse()
        engine.submit(older, Request(PREFIX * 2, 2))  # Its cache has room for 204 tokens.
        engine.submit(newcomer, Request(PREFIX[:5], 2))  # This one needs 69.
        engine._admit([older, newcomer])
        assert (newcomer.cache is not None) == is_admitted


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


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_logits_that_are_not_finite_are_a_harness_fault(temperature):
    model = random_model()
    model.lm_head.weight.data[5] = torch.nan
    with engine_for(model, "plain") as engine, pytest.raises(HarnessFault, match="not finite"):
        converse(engine, 0, temperature)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_right_and_wrong_drafts_change_nothing(monkeypatch, temperature):
    monkeypatch.setattr(fast_engine, "draft", lambda *_: [])
    with engine_for(random_model()) as engine:
        plain_steps = record_steps(engine, monkeypatch)
        tokens, _ = converse(engine, 1, temperature)

    def right_for_three(text, _):
        return [*tokens[len(text) : len(text) + 3], 21, 22]

    monkeypatch.setattr(fast_engine, "draft", right_for_three)
    with engine_for(random_model()) as engine:
        steps = record_steps(engine, monkeypatch)
        result = converse(engine, 1, temperature)
    assert result[0] == tokens
    assert len(steps) < len(plain_steps)
    assert_as_transformers_gives([result], random_model(), greedy=not temperature)


def test_a_draft_copies_what_followed_last_time_while_that_is_likely():
    sequence = "".join(map(chr, [1, 2, 3, 4, 5, 6, 7, 9, 1, 2, 3, 4]))
    assert draft(sequence, 0.4) == [5, 6]  # 4/6, then 4/6 * 5/7, then under 0.4
    assert draft(sequence, 0.7) == []
    assert draft("abc", 0.0) == []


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
