"""Pure functions from an episode and its states to named numbers, one file a method."""

import runpy
from pathlib import Path

from agent_confidence.errors import InputError
from agent_confidence.features import arp, fusion, htc, logprob, ltd
from agent_confidence.features.controls import (
    combined,
    counts,
    difficulty,
    self_report,
    shuffled,
    tfidf,
)
from agent_confidence.features.method import Features, Method, in_parts, state_features
from agent_confidence.features.table import feature_table, feature_tables, prefix_table

__all__ = [
    "METHODS",
    "Features",
    "Method",
    "feature_table",
    "feature_tables",
    "in_parts",
    "load_method",
    "prefix_table",
    "state_features",
]

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        logprob.METHOD,
        htc.METHOD,
        ltd.METHOD,
        arp.METHOD,
        fusion.METHOD,
        difficulty.METHOD,
        counts.METHOD,
        tfidf.METHOD,
        self_report.METHOD,
        shuffled.METHOD,
        combined.WITHOUT_STATES,
        combined.WITH_STATES,
    )
}
"""Every method by its name, in the order of the tables."""
BUILT_IN = tuple(METHODS)


def load_method(path: str | Path) -> Method:
    """Run a Python file of one's own, and add its `METHOD` to `METHODS`."""
    try:
        method = runpy.run_path(str(path)).get("METHOD")
    except Exception as error:
        raise InputError(f"{path}: {type(error).__name__}: {error}") from error
    if not isinstance(method, Method):
        raise InputError(f"{path}: it must set METHOD = Method(name, label, compute)")
    if method.name in BUILT_IN:
        raise InputError(f"{path}: {method.name!r} is the name of a built-in method")
    if not (method.name.isidentifier() and method.name.islower()):
        raise InputError(f"{path}: use small letters, digits and '_' in the name {method.name!r}")
    METHODS[method.name] = method
    return method
