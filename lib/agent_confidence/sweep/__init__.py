"""The sweep: the notebooks, executed by papermill for every setting of a params file."""

from agent_confidence.sweep.runner import SweepResult, run_sweep

__all__ = ["SweepResult", "run_sweep"]
