"""Every table and figure of a sweep, written to one folder."""

import re
from pathlib import Path

import pandas as pd

from agent_confidence.digest import digest
from agent_confidence.report.figures import (
    methods_figure,
    outcome_figure,
    reliability_figure,
    roc_figure,
)
from agent_confidence.report.inputs import summaries
from agent_confidence.report.layout import csv_text
from agent_confidence.report.paper import beside_paper
from agent_confidence.report.style import save_figure
from agent_confidence.report.tables import confidence_table, metrics_table, trajectory_table

SETTING_FIGURES = {"reliability": reliability_figure, "roc": roc_figure, "outcome": outcome_figure}


def write_results(
    settings: pd.DataFrame, predictions: pd.DataFrame, folder: Path, with_paper: bool = False
) -> list[Path]:
    """Write the results and return their paths. `tables` describes the two frames.

    `table.csv`; `table1` and `table2` as `.csv`, `.md`, `.tex` and `.txt`; and in `figures/`, as
    `.png` and `.pdf`, `methods` and each estimable setting's `SETTING.reliability`, `SETTING.roc`
    and `SETTING.outcome`. Such figures of an earlier call that no longer apply are removed.
    `with_paper` adds `table1_beside_paper`.
    """
    texts = {"table.csv": csv_text(metrics_table(settings, predictions))}
    tables = {
        "table1": confidence_table(settings, predictions),
        "table2": trajectory_table(settings),
    }
    if with_paper:
        tables["table1_beside_paper"] = beside_paper(settings, predictions)
    for stem, table in tables.items():
        texts |= table.files(stem)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    figures = _write_figures(settings, predictions, folder / "figures")
    return [*(folder / name for name in texts), *figures]


def _write_figures(settings: pd.DataFrame, predictions: pd.DataFrame, folder: Path) -> list[Path]:
    for pattern in ("methods", *(f"*.{kind}" for kind in SETTING_FIGURES)):
        for earlier in [*folder.glob(f"{pattern}.png"), *folder.glob(f"{pattern}.pdf")]:
            earlier.unlink()
    estimable = [row.setting for row in summaries(settings) if not row.not_estimable]
    if not estimable:
        return []
    paths = save_figure(methods_figure(settings, predictions), folder / "methods")
    for setting in estimable:
        for kind, draw in SETTING_FIGURES.items():
            paths += save_figure(draw(predictions, setting), folder / f"{_stem(setting)}.{kind}")
    return paths


def _stem(setting: str) -> str:
    """The setting's name, or a stand-in where it would not be a plain file name."""
    plain = re.sub(r"[^\w.-]+", "-", setting, flags=re.ASCII).lstrip(".-")[:100]
    return plain if plain == setting else f"{plain}{digest(setting)[:8]}"
