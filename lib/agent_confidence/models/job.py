"""One request's progress through the local engine."""

from concurrent.futures import Future

import numpy as np
import torch
from torch import Tensor

from agent_confidence.episode import Finish
from agent_confidence.models.cache import KVCache
from agent_confidence.models.chat import Chat
from agent_confidence.models.decoder import Feed
from agent_confidence.models.drafting import as_text, draft
from agent_confidence.models.engine import Generation, Request, Trace


class Job:
    def __init__(self, request: Request, chat: Chat) -> None:
        self.request, self._chat = request, chat
        self.sequence = list(request.token_ids)
        self.result: Future[Generation] = Future()
        self._text = as_text(self.sequence)
        self._logprobs: list[float] = []
        self._top_ids: list[list[int]] = []
        self._top_logprobs: list[list[float]] = []
        self._traces: list[Trace] = []
        self._finish: Finish | None = None

    @property
    def longest(self) -> int:
        """The most tokens that will be fed: the last one generated never is."""
        return len(self.request.token_ids) + self.request.max_tokens - 1

    def next_feed(self, cache: KVCache, room: int, least_chance: float) -> Feed:
        """Up to `room` tokens: those not yet fed, then a draft."""
        cache.rewind_to(self.sequence[:-1])
        pending = self.sequence[cache.end :]
        if len(pending) > room:
            return Feed(cache, pending[:room])
        spare = min(room - len(pending), self.longest - len(self.sequence))
        fed = pending + draft(self._text, least_chance)[:spare]
        return Feed(cache, fed, range(len(pending) - 1, len(fed)))

    def advance(self, feed: Feed, logprobs: Tensor, trace: Trace) -> None:
        """Take a token from each row read, until the draft proves wrong or the reply ends."""
        top = logprobs.topk(self.request.top_k)
        guesses = [feed.token_ids[index] for index in feed.read[1:]]
        for row, guess in enumerate([*guesses, None]):
            top_ids, top_logprobs = top.indices[row].tolist(), top.values[row].tolist()
            if not np.isfinite(top_logprobs[0]):
                raise FloatingPointError("the model's logits are not finite; try dtype: float32")
            token = self._sample(logprobs[row]) if self.request.temperature else top_ids[0]
            self.sequence.append(token)
            self._text += chr(token)
            self._logprobs.append(float(logprobs[row, token]))
            self._top_ids.append(top_ids)
            self._top_logprobs.append(top_logprobs)
            generated = self.sequence[len(self.request.token_ids) :]
            self._finish = self.request.reason_to_finish(generated, self._chat)
            if self._finish or token != guess:
                break
        self._traces.append(Trace.join([trace[: row + 1]]))  # A copy, to free the step's rows.

    def generation(self) -> Generation | None:
        """The reply, once it is complete."""
        if self._finish is None:
            return None
        token_ids = self.sequence[len(self.request.token_ids) :]
        top, trace = (self._top_ids, self._top_logprobs), Trace.join(self._traces)
        return Generation(token_ids, self._logprobs, *top, self._finish, trace)

    def _sample(self, logprobs: Tensor) -> int:
        # Seeded by position, so that neither the batch nor a draft changes what is drawn.
        draw = np.random.default_rng([self.request.seed, len(self._logprobs)]).random()
        cumulative = (logprobs.double() / self.request.temperature).softmax(-1).cumsum(-1)
        return int(torch.searchsorted(cumulative, draw * cumulative[-1]))
