"""Action Representation Probe: the mean of the last layer's action states (the paper's Eq. 3)."""

import numpy as np

from agent_confidence.episode import Boundary, Episode, States
from agent_confidence.features.method import Features, Method, state_features


def mean_action_state(episode: Episode, states: States) -> Features:
    actions = states.residuals[:, Boundary.ACTION, -1]  # (turns, width)
    return state_features(actions.mean(axis=0, dtype=np.float64))


METHOD = Method("arp", "ARP", mean_action_state, n_components=64, live=True, reads_drift=False)
