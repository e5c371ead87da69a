"""What a method is: a name, a function that computes features, and how its probe reduces them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent_confidence.episode import Episode, States
from agent_confidence.errors import InputError


class Features(NamedTuple):
    """One episode's values for one method."""

    names: tuple[str, ...]
    values: NDArray[np.floating]
    """(len(names),)"""


@dataclass(frozen=True)
class Method:
    """One way to describe an episode to the probe."""

    name: str
    """Its name in params files and in the `method` column."""
    label: str
    """Its name in tables and figures."""
    compute: Callable[[Episode, States], Mapping[str, float] | Features]
    """The formulas. They get the episode and its states without a final submit-only turn."""
    n_components: int | None = None
    """How many principal components the probe keeps; None for no PCA."""

    def extract(self, episode: Episode, states: States) -> Features:
        """The episode's features, checked to be finite."""
        with np.errstate(invalid="ignore"):  # Reported below, with the episode.
            result = self.compute(*_scored_part(episode, states))
        if not isinstance(result, Features):
            result = Features(tuple(result), np.array(list(result.values()), dtype=np.float64))
        if (bad := np.flatnonzero(~np.isfinite(result.values))).size:
            raise InputError(
                f"episode {episode.id}: the {self.name} feature {result.names[bad[0]]} is "
                f"{result.values[bad[0]]} ({bad.size} of {len(result.names)} are not finite)"
            )
        return result


def _scored_part(episode: Episode, states: States) -> tuple[Episode, States]:
    if not episode.turns:
        raise InputError(f"episode {episode.id} has no turns, and so no features")
    if len(states.residuals) != len(episode.turns):
        raise InputError(
            f"episode {episode.id} has {len(episode.turns)} turns, "
            f"but its states have {len(states.residuals)}"
        )
    n = episode.n_scored_turns
    turns = episode.turns[:n]
    # The reward is withheld too, so that no method can read its own label.
    update = {"turns": turns, "token_ids": episode.token_ids[: turns[-1].end], "reward": None}
    return (
        episode.model_copy(update=update),
        States(states.layers, states.residuals[:n], states.action_means[:n], states.drift[:n]),
    )
