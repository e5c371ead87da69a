"""Feeding windows to the model, each from where it parts from the one before."""

from agent_confidence.episode import Boundaries, Episode
from agent_confidence.models.decoder import Decoder
from agent_confidence.models.prefixes import matching_length
from agent_confidence.models.replay import replay_on
from agent_confidence.reading.measures import Measures


class Feeder:
    """Holds the keys and values of one window, however many it has been fed."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._cache = decoder.new_cache()
        self._last: tuple[list[int], dict[Boundaries, Measures]] = [], {}

    def measure(self, window: Episode) -> Measures:
        last_tokens, last_turns = self._last
        shared = matching_length(last_tokens, window.token_ids)
        parts = []
        for turn in window.turns:
            if turn.end > shared or turn.boundaries not in last_turns:
                break
            parts.append(last_turns[turn.boundaries])
        if unread := window.turns[len(parts) :]:
            rest = window.model_copy(update={"turns": unread})
            new = replay_on(self._decoder, self._cache, rest)
            states = new.states.residuals, new.states.action_means, new.states.drift
            parts += Measures(*states, new.logprobs, new.top_ids, new.top_logprobs).by_turn(rest)
            boundaries = [turn.boundaries for turn in window.turns]
            self._last = window.token_ids, dict(zip(boundaries, parts, strict=True))
        return Measures.join(parts)
