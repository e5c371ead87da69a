"""What the engine makes of vLLM's real replies, and of damaged copies."""

from dataclasses import replace

import pytest

from agent_confidence.errors import HarnessFault, SetupError
from agent_confidence.models.vllm import check_vllm
from completion_server import LoopbackServer


@pytest.fixture
def play(serve, connect):
    def generate(recording, **changes):
        engine = connect(url=serve(recording.answer).url)
        return engine.converse().generate(replace(recording.request, **changes))

    return generate


@pytest.mark.parametrize(
    ("name", "finish"),
    [("eos_token_id_keys", "eos"), ("penalty_neutral", "length"), ("sampled", "length")],
)
def test_tokens_and_logprobs_are_the_servers(play, recorded, name, finish):
    recording = recorded(name)
    generation = play(recording)
    assert generation.token_ids == recording.choice["token_ids"]
    assert generation.logprobs == recording.choice["logprobs"]["token_logprobs"]
    assert (generation.finish, generation.trace) == (finish, None)


def test_candidates_come_likeliest_first(play, recorded):
    generation = play(recorded("eos_token_id_keys"))
    assert generation.top_ids[0] == [504, 38634]
    assert generation.top_logprobs[0] == pytest.approx([-0.184, -3.183], abs=1e-3)


def test_a_sampled_token_outside_the_top_is_no_candidate(play, recorded):
    generation = play(recorded("sampled"))
    assert (generation.token_ids[0], generation.top_ids[0]) == (788, [504])


def test_a_greedy_token_wins_a_tie(play, recorded):
    recording = recorded("eos_token_id_keys")
    recording.choice["logprobs"]["top_logprobs"][0] = {"token_id:7": -1.0, "token_id:504": -1.0}
    assert play(recording).top_ids[0] == [504, 7]


def test_every_sampling_field_is_sent(serve, connect, recorded, chat):
    recording = recorded("sampled")
    server = serve(recording.answer)
    connect(url=server.url).generate(replace(recording.request, seed=1))
    [sent] = server.bodies
    assert sent.items() >= recording.sent.items()
    assert [sent[name] for name in ("min_p", "frequency_penalty", "presence_penalty")] == [0, 0, 0]
    assert set(sent["stop_token_ids"]) == chat.stop_ids


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("eos", "keys its candidates by text"),
        ("stop_string", "keys its candidates by text"),
        ("penalty_default", "not the likeliest"),
        ("bad_model", "404.*does not exist"),
        ("overflow_prompt", "400.*maximum context length is 256"),
        ("overflow_equal", "400.*max_tokens must be at least 1"),
        ("too_many_logprobs", "400.*max allowed: 20"),
    ],
)
def test_a_wrong_set_up_is_named_and_not_retried(serve, connect, recorded, name, cause):
    recording = recorded(name)
    server = serve(recording.answer)
    with pytest.raises(SetupError, match=cause):
        connect(url=server.url).generate(recording.request)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"top_k": 5}, SetupError, "2 candidates for a token, not 5"),
        ({"token_ids": [1, 2, 3]}, SetupError, "changed the prompt"),
        ({"max_tokens": 3}, HarnessFault, "asked for 1 to 3"),
    ],
)
def test_a_reply_to_another_request_is_refused(play, recorded, changes, error, cause):
    with pytest.raises(error, match=cause):
        play(recorded("eos_token_id_keys"), **changes)


def one_token(candidates):
    return {"token_ids": [2], "logprobs": {"top_logprobs": [candidates]}}


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        ({"token_ids": None}, SetupError, "no token ids"),
        ({"logprobs": None}, SetupError, "no token ids or log-probabilities"),
        ({"finish_reason": "abort"}, HarnessFault, "finish_reason"),
        ({"token_ids": [504]}, HarnessFault, "1 tokens and 8 sets"),
        ({"token_ids": [], "logprobs": {"top_logprobs": []}}, HarnessFault, "0 tokens"),
        (one_token({"token_id:3": -1, "token_id:4": -2}), HarnessFault, "no log-probability"),
        (one_token({"token_id:2": 9.5, "token_id:4": -2}), HarnessFault, "unlike vLLM's"),
        (one_token({"token_id:2": float("nan")}), HarnessFault, "unlike vLLM's"),
    ],
)
def test_a_damaged_reply_is_refused(play, recorded, damage, error, cause):
    recording = recorded("eos_token_id_keys")
    recording.choice.update(damage)
    with pytest.raises(error, match=cause):
        play(recording)


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/"])
def test_the_url_may_end_in_v1(serve, connect, ending):
    assert connect(url=serve().url + ending).context_limit == 256


def test_the_model_may_go_by_its_served_name(serve, connect):
    assert connect(url=serve().url, model="smol").context_limit == 256


def test_another_model_is_refused_with_the_names_there_are(serve, connect):
    with pytest.raises(SetupError, match=r"Qwen/x: it has smol \(HuggingFaceTB/SmolLM2-135M"):
        connect(url=serve().url, model="Qwen/x")


def test_a_server_without_a_context_limit_is_refused(connect):
    with (
        LoopbackServer(lambda *_: (200, {"data": [{"id": "smol"}]})) as server,
        pytest.raises(SetupError, match="max_model_len"),
    ):
        connect(url=server.url, model="smol")


def test_the_check_names_the_model_and_generates_nothing(serve, setting_with):
    server = serve()
    assert "135M-Instruct, with a context of 256" in check_vllm(setting_with(url=server.url))
    assert not server.bodies
