"""`fit`, `score` and `view`, for the logs of another agent. See docs/own-runs.md."""

from agent_confidence.own_runs.fitting import Fit, fit
from agent_confidence.own_runs.scoring import score
from agent_confidence.own_runs.viewing import view

__all__ = ["Fit", "fit", "score", "view"]
