"""Stage 4: each method's features, for every episode of the population."""

from pathlib import Path

import pandas as pd

from agent_confidence.features import METHODS, feature_tables
from agent_confidence.stages.audit import read_population
from agent_confidence.stages.run import FEATURES, Run
from agent_confidence.store.features import read_features, write_features


def compute_features(run: Run) -> dict[str, pd.DataFrame]:
    """A table for each method: a row an episode, a named column a feature."""
    if not run.is_done(FEATURES):
        run.begin(FEATURES)
        methods = [METHODS[name] for name in run.setting.methods]
        tables = feature_tables(methods, run.with_states(read_population(run)["episode"]))
        for name, table in tables.items():
            write_features(_path(run, name), table)
        run.finish(FEATURES, [_path(run, name) for name in tables])
    return {name: stored_features(run, name) for name in run.setting.methods}


def stored_features(run: Run, method: str) -> pd.DataFrame:
    return read_features(_path(run, method))


def _path(run: Run, method: str) -> Path:
    return run.folder / "features" / f"{method}.safetensors"
