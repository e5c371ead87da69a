"""Outages, closing and the API key, over real HTTP."""

import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from agent_confidence.errors import HarnessFault, SetupError
from agent_confidence.models.vllm import check_vllm, client

KEY = 'sk-Vq3/x"9+Lm2Zr8Tw'


@pytest.fixture
def good(recorded):
    return recorded("eos_token_id_keys")


@pytest.fixture
def stall():
    """An answer that doesn't come while the test lasts. `arrived` counts the requests."""
    over = threading.Event()

    def answer(body):
        answer.arrived.release()
        over.wait()

    answer.arrived = threading.Semaphore(0)
    yield answer
    over.set()


@pytest.fixture
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.mark.parametrize("failure", [(500, b"oops"), (503, b""), (429, b"busy"), None])
def test_a_passing_fault_is_retried_with_the_same_request(serve, connect, good, failure):
    server = serve(failure, failure, good.answer)
    assert connect(url=server.url).generate(good.request).token_ids == good.choice["token_ids"]
    assert server.bodies == [server.bodies[0]] * 3


def test_a_lasting_fault_is_a_harness_fault(serve, connect, good):
    server = serve((500, {"error": "the engine is dead"}))
    with pytest.raises(HarnessFault, match="500.*the engine is dead"):
        connect(url=server.url, attempts=3).generate(good.request)
    assert len(server.bodies) == 3


def test_a_time_out_is_retried_and_then_a_harness_fault(serve, connect, good, stall):
    engine = connect(url=serve(stall, good.answer, stall).url, request_seconds=1, attempts=2)
    assert engine.generate(good.request).finish == "eos"
    with pytest.raises(HarnessFault, match="no answer in 1 s"):
        engine.generate(good.request)


def test_a_page_in_place_of_json_is_a_harness_fault(serve, connect, good):
    with pytest.raises(HarnessFault, match="unlike vLLM's"):
        connect(url=serve((200, b"<html>")).url).generate(good.request)


def test_a_refused_connection(connect, setting_with, refusing_url):
    with pytest.raises(HarnessFault, match="can't be reached"):
        connect(url=refusing_url)
    with pytest.raises(SetupError, match="can't be reached.*correct `vllm.url`"):
        check_vllm(setting_with(url=refusing_url))


def test_more_requests_than_a_default_pool_holds_are_in_flight_at_once(serve, connect, good):
    together = threading.Barrier(110, timeout=60)

    def answer(body):
        together.wait()
        return good.answer

    engine = connect(url=serve(answer).url, attempts=1)
    with ThreadPoolExecutor(110) as pool:
        generations = list(pool.map(engine.generate, [good.request] * 110))
    assert all(generation.token_ids == good.choice["token_ids"] for generation in generations)


def test_closing_fails_waiting_and_later_calls(serve, connect, good, stall):
    server = serve(stall)
    engine = connect(url=server.url)
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(engine.generate, good.request) for _ in range(3)]
        assert all(stall.arrived.acquire(timeout=30) for _ in waiting)
        engine.close()
        for future in [*waiting, pool.submit(engine.generate, good.request)]:
            with pytest.raises(HarnessFault, match="closed"):
                future.result(30)
    engine.close()
    assert len(server.bodies) == 3


def test_closing_cuts_a_back_off_short(serve, connect, good, monkeypatch):
    backing_off = threading.Event()
    monkeypatch.setattr(client, "BACK_OFF", lambda _: backing_off.set() or 60)
    engine = connect(url=serve((500, b"")).url)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(engine.generate, good.request)
        assert backing_off.wait(30)
        engine.close()
        with pytest.raises(HarnessFault, match="closed"):
            waiting.result(30)


def test_the_key_comes_from_the_named_variable(serve, connect, good, monkeypatch):
    url = serve(good.answer, api_key=KEY).url
    with pytest.raises(SetupError, match="401.*MY_KEY is not set"):
        connect(url=url, api_key_variable="MY_KEY")
    monkeypatch.setenv("MY_KEY", f"{KEY}\r\n")
    engine = connect(url=url, api_key_variable="MY_KEY")
    assert engine.generate(good.request).finish == "eos"
    assert KEY[:6] not in repr([vars(engine), vars(engine._client)])


def test_a_key_that_is_also_a_word_of_the_reply_does_no_harm(serve, connect, good, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "token")
    assert connect(url=serve(good.answer).url).generate(good.request).finish == "eos"


def assert_no_key_in(error, *more):
    assert error.__cause__ is None and error.__context__ is None
    shown = repr([error, *more])
    assert KEY[:6] not in shown and KEY[-6:] not in shown


@pytest.mark.parametrize(
    ("key", "cause"), [(KEY, "holds a key that it refuses"), (f"{KEY}\n{KEY}", "has a space")]
)
def test_a_wrong_key_is_a_set_up_error(serve, connect, monkeypatch, key, cause):
    monkeypatch.setenv("VLLM_API_KEY", key)
    with pytest.raises(SetupError, match=cause) as caught:
        connect(url=serve(api_key="another").url)
    assert_no_key_in(caught.value)


@pytest.mark.parametrize(
    "echo",
    [
        (500, KEY.encode()),
        (400, {"error": KEY}),
        (302, quote(KEY, safe="").encode()),
        (500, b"x" * 392 + KEY.encode()),  # Where the message is cut.
        (200, {"choices": KEY}),
        (200, {"choices": [{"finish_reason": "stop", "logprobs": {"top_logprobs": [{KEY: 1}]}}]}),
    ],
)
def test_an_echoed_key_is_hidden(serve, connect, good, monkeypatch, caplog, echo):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    with pytest.raises((HarnessFault, SetupError)) as caught:
        connect(url=serve(echo).url).generate(good.request)
    assert_no_key_in(caught.value, caplog.text)


def test_a_proxy_is_not_used_for_loopback(serve, connect, good, monkeypatch, refusing_url):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, refusing_url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert connect(url=serve(good.answer).url).generate(good.request).finish == "eos"
