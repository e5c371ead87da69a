import json
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from tenacity import wait_none

from agent_confidence.models.chat import Chat
from agent_confidence.models.engine import Request
from agent_confidence.models.vllm import VllmEngine, client
from agent_confidence.params import Setting
from completion_server import LoopbackServer


@pytest.fixture(autouse=True)
def no_key_and_no_waiting(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    monkeypatch.setattr(client, "BACK_OFF", wait_none())


@pytest.fixture(scope="session")
def setting_with():
    def make(model="HuggingFaceTB/SmolLM2-135M-Instruct", fields=None, **vllm):
        return Setting(model=model, env="python", engine="vllm", vllm=vllm, **(fields or {}))

    return make


@pytest.fixture(scope="session")
def chat(setting_with):
    return Chat.load(setting_with())


class Recording:
    def __init__(self, name):
        path = Path(__file__).with_name("recordings") / f"{name}.json"
        stored = json.loads(path.read_text())
        self.sent, self.response = stored["request"], stored["response"]
        self.answer = stored["status"], self.response

    @property
    def choice(self):
        return self.response["choices"][0]

    @property
    def request(self):
        prompt, sent = self.sent["prompt"], self.sent
        return Request(prompt, sent["max_tokens"], sent["temperature"], top_k=sent["logprobs"])


@pytest.fixture
def recorded():
    return Recording


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    """Starts a server with the recorded models, and the answers in order; the last one repeats."""

    def start(*answers, api_key=None):
        waiting = list(answers)

        def answer(path, body):
            if path == "/v1/models":
                return Recording("models").answer
            assert path == "/v1/completions"
            current = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            return current(body) if callable(current) else current

        return cleanup.enter_context(LoopbackServer(answer, api_key))

    return start


@pytest.fixture
def connect(cleanup, setting_with, chat):
    return lambda **options: cleanup.enter_context(
        closing(VllmEngine(setting_with(**options), chat))
    )
