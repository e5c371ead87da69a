"""Fusion: several views of the states, and the tokens' probabilities, in one stack."""

from agent_confidence.episode import Boundary, Episode, States
from agent_confidence.features import htc, ltd
from agent_confidence.features.method import Computed, Method, in_parts, state_features


def state_parts(episode: Episode, states: States) -> dict[str, Computed]:
    return {
        "actions": state_features(states.action_means[:, -1].mean(0)),
        "last": state_features(states.residuals[-1, Boundary.OBSERVATION, -1]),
        "ltd": ltd.trajectory_dynamics(episode, states),
    }


def probability_parts(episode: Episode, states: States) -> dict[str, Computed]:
    return {"htc_all_turns": htc.trajectory_confidence(episode, states)}


METHOD = Method(
    "fusion",
    "Fusion",
    lambda e, states: in_parts(state_parts(e, states) | probability_parts(e, states)),
    probe="stack",
    reads_submit=True,
    shipped=False,
    live=True,
)
