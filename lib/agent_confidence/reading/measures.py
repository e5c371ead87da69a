"""All that the model adds to a run's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from agent_confidence.episode import Episode, States


@dataclass(frozen=True)
class Measures:
    """Of consecutive turns. The first three are as in `States`, the others as in `Turn`."""

    residuals: NDArray[np.float32]
    action_means: NDArray[np.float32]
    drift: NDArray[np.float32]
    logprobs: NDArray[np.float32]  # (the turns' tokens,)
    top_ids: NDArray[np.int64]  # (the turns' tokens, candidates)
    top_logprobs: NDArray[np.float32]

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.arrays().values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def by_turn(self, episode: Episode) -> list["Measures"]:
        parts, token = [], 0
        for index, turn in enumerate(episode.turns):
            one, tokens = slice(index, index + 1), slice(token, token := token + len(turn.logprobs))
            states = self.residuals[one], self.action_means[one], self.drift[one]
            predictions = self.logprobs[tokens], self.top_ids[tokens], self.top_logprobs[tokens]
            parts.append(Measures(*states, *predictions))
        return parts

    def states(self, layers: tuple[int, ...]) -> States:
        return States(layers, self.residuals, self.action_means, self.drift)

    def filled_into(self, episode: Episode) -> Episode:
        names = ("logprobs", "top_ids", "top_logprobs")
        turns = [
            turn.model_copy(update={name: getattr(part, name).tolist() for name in names})
            for turn, part in zip(episode.turns, self.by_turn(episode), strict=True)
        ]
        return episode.model_copy(update={"turns": turns})
