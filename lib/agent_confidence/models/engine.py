"""What the agent loop needs from whatever generates tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from agent_confidence.episode import TOP_K, Finish

if TYPE_CHECKING:
    from agent_confidence.models.chat import Chat


@dataclass(frozen=True)
class Stop:
    """Generation ends with the first token after which `is_complete` holds for its text."""

    marker: str
    """A string without which the answer can't change, so that a server can stop on it."""
    is_complete: Callable[[str], bool]


@dataclass(frozen=True)
class Request:
    token_ids: list[int]
    """The whole prompt. With `max_tokens` it fits the engine's `context_limit`."""
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    stop: Stop | None = None
    top_k: int = TOP_K
    """How many candidates to report for each token; 20 at most."""

    def reason_to_finish(self, generated: list[int], chat: "Chat") -> Finish | None:
        """Asked after every token, by every engine."""
        if generated[-1] in chat.stop_ids:
            return "eos"
        if (
            (stop := self.stop)
            and stop.marker in chat.decode(generated[-len(stop.marker) :])
            and stop.is_complete(chat.decode(generated))
        ):
            return "action"
        return "length" if len(generated) == self.max_tokens else None


@dataclass(frozen=True)
class Trace:
    """States of consecutive positions, from the prompt's last token to the last token fed."""

    layers: tuple[int, ...]
    residuals: NDArray[np.float32]  # (positions, layers, width)
    drift: NDArray[np.float32]  # (positions,)

    def __len__(self) -> int:
        return len(self.drift)

    def __getitem__(self, rows: slice) -> "Trace":
        return Trace(self.layers, self.residuals[rows], self.drift[rows])

    @staticmethod
    def join(traces: Sequence["Trace"]) -> "Trace":
        return Trace(
            traces[0].layers,
            np.concatenate([trace.residuals for trace in traces]),
            np.concatenate([trace.drift for trace in traces]),
        )


@dataclass(frozen=True)
class Generation:
    token_ids: list[int]
    """With the end-of-turn token, or the token that completed the stop."""
    logprobs: list[float]
    top_ids: list[list[int]]
    """`Request.top_k` for each token, likeliest first."""
    top_logprobs: list[list[float]]
    finish: Finish
    trace: Trace | None = None
    """None where the engine can't see inside the model."""


class Conversation(Protocol):
    """One episode's line to the engine, which may keep its cache from turn to turn."""

    def generate(self, request: Request) -> Generation:
        """Block until the reply is complete. Raises `HarnessFault` when the engine fails."""

    def close(self) -> None: ...


class Engine(Protocol):
    """Built as `Engine(setting, chat)`. Serves many conversations at once, each on a thread."""

    context_limit: int
    """The most tokens that a prompt and its reply may have together."""

    def converse(self, shared_prefix: Sequence[int] = ()) -> Conversation:
        """`shared_prefix` starts this conversation's prompts, and those of many others."""

    def versions(self) -> dict[str, str]:
        """Of whatever generates and is not installed beside this package, for the record."""

    def close(self) -> None:
        """Free the model or stop the server. Waiting and later requests raise `HarnessFault`."""
