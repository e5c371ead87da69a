"""Whether a replay agrees with the rollout that it replays."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from agent_confidence.episode import Episode, States, Turn
from agent_confidence.models.engine import Generation

_NOT_A_NUMBER = 1e9  # A gap that fails every tolerance, and that JSON can hold.


@dataclass(frozen=True)
class Tolerance:
    mean_logprob: float
    """Nats, over an episode's generated tokens."""
    logprob: float
    """Nats, for any one of them."""
    state: float
    """Distance between a live state and its replay, relative to the replay's length."""

    def problem(
        self, finite: bool, gaps: tuple[float, float] | None, distance: float | None = None
    ) -> str | None:
        """What is wrong with an episode's states, given as much as was measured."""
        if not finite:
            return "its states are not finite"
        if gaps and (gaps[0] > self.mean_logprob or gaps[1] > self.logprob):
            return f"log-probabilities differ by {gaps[0]:.2g} on average and {gaps[1]:.2g} at most"
        if distance and distance > self.state:
            return f"a live state is {distance:.2g} of its length from its replay"
        return None


FLOAT32 = Tolerance(mean_logprob=1e-3, logprob=5e-3, state=1e-3)
HALF_PRECISION = Tolerance(mean_logprob=0.1, logprob=1.0, state=0.15)


def tolerance_for(*dtypes: str) -> Tolerance:
    """The coarser of the rollout's and the replay's dtypes decides."""
    return FLOAT32 if set(dtypes) == {"float32"} else HALF_PRECISION


def tolerances() -> pd.DataFrame:
    return pd.DataFrame(map(asdict, (FLOAT32, HALF_PRECISION)), ["float32", "half precision"])


def logprob_gaps(
    first: Sequence[Turn | Generation], second: Sequence[Turn | Generation]
) -> tuple[float, float]:
    """The mean and the largest difference."""
    ours, theirs = (np.concatenate([each.logprobs for each in side]) for side in (first, second))
    gaps = np.abs(ours - theirs)
    gaps = np.nan_to_num(gaps, nan=_NOT_A_NUMBER, posinf=_NOT_A_NUMBER)
    return float(gaps.mean()), float(gaps.max())


def state_gap(episode: Episode, live: States, replayed: States) -> float:
    return max(map(distance, _parts(episode, live), _parts(episode, replayed)))


def distance(ours: NDArray[np.float32], theirs: NDArray[np.float32]) -> float:
    """The largest between two states, relative to the length of the second."""
    gap = (np.linalg.norm(ours - theirs, axis=-1) / (np.linalg.norm(theirs, axis=-1) + 1e-30)).max()
    return float(np.nan_to_num(gap, nan=_NOT_A_NUMBER, posinf=_NOT_A_NUMBER))


def all_finite(episode: Episode, states: States) -> bool:
    return all(np.isfinite(part).all() for part in (*_parts(episode, states), states.drift))


def _parts(episode: Episode, states: States) -> list[NDArray[np.float32]]:
    """Arrays of vectors: all but those of the boundaries that a turn lacks.

    A layer's token states are one vector. Half precision moves a rare token far, so judging each
    alone would exclude the longest episodes, which fail most often.
    """
    present = [[at is not None for at in turn.boundaries.positions()] for turn in episode.turns]
    parts = [states.residuals[np.array(present)], states.action_means]
    parts += [] if states.verdict is None else [states.verdict]
    tokens = states.tokens
    return parts + ([tokens.read(layer).ravel() for layer in tokens.layers] if tokens else [])
