"""Stage 4: each method's features, for every episode of the population.

Those that are large, or quote the tasks, go to `features/local/`. No stamp lists them, so a
published folder is whole without them. They are computed again from the states when needed.
"""

from pathlib import Path

import pandas as pd

from agent_confidence.features import METHODS, Method, feature_tables
from agent_confidence.stages.audit import read_population
from agent_confidence.stages.replay import has_states, require_states
from agent_confidence.stages.run import AUDIT, FEATURES, Run
from agent_confidence.store.features import read_features, write_features
from agent_confidence.store.files import remove


def compute_features(run: Run) -> dict[str, pd.DataFrame]:
    """A table for each method whose features can be had: a row an episode, a column a feature."""
    if not run.is_done(FEATURES):
        require_states(run, FEATURES)
        run.begin(FEATURES)
        remove(run.folder / "features" / "local")
        _compute(run, run.methods)
        run.finish(FEATURES, [_path(run, method) for method in run.methods if method.shipped])
    return {method.name: stored_features(run, method.name) for method in available_methods(run)}


def available_methods(run: Run) -> list[Method]:
    """The setting's methods, less those whose features are neither here nor can be computed."""
    if (absent := [m for m in run.methods if not _path(run, m).exists()]) and has_states(run):
        _compute(run, absent)
    return [method for method in run.methods if _path(run, method).exists()]


def stored_features(run: Run, method: str) -> pd.DataFrame:
    return read_features(_path(run, METHODS[method]))


def _compute(run: Run, methods: list[Method]) -> None:
    tables = feature_tables(methods, run.with_states(read_population(run)["episode"]))
    for method in methods:
        write_features(_path(run, method), tables[method.name])


def _path(run: Run, method: Method) -> Path:
    folder = run.folder / "features"
    if not method.shipped:  # Named after the population, which an update of the folder may change.
        folder = folder / "local" / str(run.outcome(AUDIT))
    return folder / f"{method.name}.safetensors"
