"""Teacher-forced replay: an episode's states and log-probabilities from its tokens alone."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agent_confidence.episode import TOP_K, Episode, States
from agent_confidence.models.cache import KVCache
from agent_confidence.models.decoder import Decoder, Feed, is_out_of_memory
from agent_confidence.models.engine import Trace
from agent_confidence.models.states import join_turns, turn_states

_LOGIT_ROWS = 256  # At once: 150 MB with a vocabulary of 150,000.


@dataclass(frozen=True)
class Replayed:
    episode: Episode
    states: States
    logprobs: NDArray[np.float32]
    """Of all the generated tokens, in order."""
    top_ids: NDArray[np.int64]
    """(generated tokens, candidates): the likeliest first. Only `replay_on` gives any."""
    top_logprobs: NDArray[np.float32]


def replay(
    decoder: Decoder, episodes: Iterable[Episode], shared_prefix: Sequence[int] = ()
) -> Iterator[Replayed]:
    """Feed each episode's tokens once, in passes of a fixed token count that span episodes.

    Every episode has at least one turn. Results come in the order of the episodes.
    """

    def begin(episode: Episode) -> _Reading:
        opening = episode.token_ids[: episode.turns[0].start - 1]
        shares = opening[: len(shared_prefix)] == list(shared_prefix)
        return _Reading(decoder, episode, decoder.new_cache(shared_prefix if shares else ()))

    return _feed(decoder, map(begin, episodes))


def replay_on(decoder: Decoder, cache: KVCache, episode: Episode) -> Replayed:
    """Replay in a cache that has been used before, with the likeliest candidates for each token.

    What the cache already holds of the tokens before the first turn is not fed again.
    """
    cache.rewind_to(episode.token_ids[: episode.turns[0].start - 1])
    return next(_feed(decoder, iter([_Reading(decoder, episode, cache, TOP_K)])))


def _feed(decoder: Decoder, waiting: Iterator["_Reading"]) -> Iterator[Replayed]:
    active: deque[_Reading] = deque()
    step_tokens = decoder.step_tokens
    while True:
        while sum(r.remaining for r in active) < step_tokens and (more := next(waiting, None)):
            active.append(more)
        if not active:
            return
        feeds: list[Feed] = []
        for reading in active:
            if room := step_tokens - sum(len(feed.token_ids) for feed in feeds):
                feeds.append(reading.next_feed(room))
        try:
            normed_states, trace = decoder.step(feeds)
        except (RuntimeError, MemoryError) as error:
            if step_tokens == 1 or not is_out_of_memory(error):
                raise
            step_tokens //= 2
            continue
        row = 0
        for reading, feed in zip(active, feeds, strict=False):
            rows = slice(row, row := row + len(feed.read))
            reading.take(normed_states[rows], trace[rows])
        while active and not active[0].remaining:
            yield active.popleft().result()


class _Reading:
    """One episode part-way through its replay."""

    def __init__(self, decoder: Decoder, episode: Episode, cache: KVCache, top_k: int = 0) -> None:
        self._decoder, self._episode, self._cache, self._top_k = decoder, episode, cache, top_k
        self._end = episode.turns[-1].end - 1
        if cache.capacity < self._end - cache.offset:
            cache.resize(self._end - cache.offset)
        # Each generated token is predicted at the position before it.
        self._unread = deque(p - 1 for turn in episode.turns for p in range(turn.start, turn.end))
        self._predictions: list[list[NDArray[Any]]] = []
        self._turns: list[States] = []
        self._open_turn: list[Trace] = []

    @property
    def remaining(self) -> int:
        return self._end - self._cache.end

    def next_feed(self, room: int) -> Feed:
        start = self._cache.end
        stop = min(start + room, self._end)
        read = [position - start for position in self._unread if position < stop]
        return Feed(self._cache, self._episode.token_ids[start:stop], read)

    def take(self, normed_states: Tensor, trace: Trace) -> None:
        if not len(trace):
            return
        for chunk in normed_states.split(_LOGIT_ROWS):
            following = [self._episode.token_ids[self._unread.popleft() + 1] for _ in chunk]
            targets = torch.tensor(following, device=chunk.device)[:, None]
            logprobs = self._decoder.log_probabilities(chunk)
            top = logprobs.topk(self._top_k)
            parts = logprobs.gather(1, targets)[:, 0], top.indices, top.values
            self._predictions.append([part.cpu().numpy() for part in parts])
        trace = Trace.join([*self._open_turn, trace])
        for turn in self._episode.turns[len(self._turns) :]:
            if len(trace) < len(turn.logprobs):
                break
            self._turns.append(turn_states(trace, turn.boundaries))
            trace = trace[len(turn.logprobs) :]
        self._open_turn = [trace]

    def result(self) -> Replayed:
        predictions = map(np.concatenate, zip(*self._predictions, strict=True))
        return Replayed(self._episode, join_turns(self._turns), *predictions)
