"""From the states of every generated position to the few that are stored."""

from collections.abc import Sequence

import numpy as np

from agent_confidence.episode import Boundaries, Boundary, States
from agent_confidence.models.engine import Trace


def turn_states(trace: Trace, boundaries: Boundaries) -> States:
    """One turn's states. Its trace starts at the observation boundary."""
    first = boundaries.observation
    residuals = np.full((len(Boundary), *trace.residuals.shape[1:]), np.nan, dtype=np.float32)
    for boundary, position in zip(Boundary, boundaries.positions(), strict=True):
        if position is not None:
            residuals[boundary] = trace.residuals[position - first]
    span = boundaries.action_span()
    action = trace[span.start - first : span.stop - first]
    return States(trace.layers, residuals[None], action.residuals.mean(0)[None], action.drift[[-1]])


def join_turns(turns: Sequence[States]) -> States:
    return States(
        layers=turns[0].layers,
        residuals=np.concatenate([turn.residuals for turn in turns]),
        action_means=np.concatenate([turn.action_means for turn in turns]),
        drift=np.concatenate([turn.drift for turn in turns]),
    )
