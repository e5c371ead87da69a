"""Action Representation Probe: the mean of the last layer's action states (the paper's Eq. 3)."""

from functools import cache

import numpy as np

from agent_confidence.episode import Boundary, Episode, States
from agent_confidence.features.method import Features, Method


def mean_action_state(episode: Episode, states: States) -> Features:
    actions = states.residuals[:, Boundary.ACTION, -1]  # (turns, width)
    mean = actions.mean(axis=0, dtype=np.float64).astype(np.float32)
    return Features(_names(len(mean)), mean)


@cache
def _names(width: int) -> tuple[str, ...]:
    return tuple(f"state_{index}" for index in range(width))


METHOD = Method("arp", "ARP", mean_action_state, n_components=64)
