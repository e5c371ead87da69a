"""The protocol: folds, the calibrated probe, and the metrics of its confidences."""

from agent_confidence.evaluation.folds import make_folds
from agent_confidence.evaluation.metrics import (
    auroc,
    auroc_standard_error,
    base_rate_brier,
    brier,
    ece,
    reliability_bins,
)
from agent_confidence.evaluation.platt import PlattMap, fit_platt
from agent_confidence.evaluation.population import NotEstimable, why_not_estimable
from agent_confidence.evaluation.probe import C_GRID, Probe
from agent_confidence.evaluation.protocol import cross_validate, out_of_fold

__all__ = [
    "C_GRID",
    "NotEstimable",
    "PlattMap",
    "Probe",
    "auroc",
    "auroc_standard_error",
    "base_rate_brier",
    "brier",
    "cross_validate",
    "ece",
    "fit_platt",
    "make_folds",
    "out_of_fold",
    "reliability_bins",
    "why_not_estimable",
]
