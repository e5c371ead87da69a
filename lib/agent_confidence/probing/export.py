"""Fitting a method's probes for use, and saving them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from agent_confidence.evaluation import make_probe
from agent_confidence.features import Method
from agent_confidence.probing.live import LiveFit
from agent_confidence.probing.saved import Origin, save_probe
from agent_confidence.probing.splits import GROUPED, STRATIFIED


def export(
    folder: Path,
    method: Method,
    table: pd.DataFrame,
    population: pd.DataFrame,
    origin: Origin,
    tasks: Sequence[str],
    live: LiveFit | None,
) -> list[Path]:
    """Fit on the whole population, and write `probes/METHOD` in the folder."""
    names, split = list(table.columns), GROUPED if GROUPED.applies(population) else STRATIFIED
    X = table.loc[population["episode"]].to_numpy()
    whole = make_probe(method, names).fit(X, population["success"], split.groups(population))
    monitoring = (live.probe, live.held_out) if live else None
    place = folder / "probes" / method.name
    return save_probe(place, method.name, origin, names, tasks, whole, monitoring)
