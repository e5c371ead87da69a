"""Every table and figure of the evidence, written to one folder."""

from pathlib import Path

import pandas as pd

from agent_confidence.report.evidence import comparisons, decisions, figures, generalisation
from agent_confidence.report.evidence.setting import Evidence
from agent_confidence.report.layout import csv_text
from agent_confidence.report.style import save_figure
from agent_confidence.store.files import write_text

TABLES = {
    "grouped": comparisons.grouped_table,
    "differences": comparisons.differences_table,
    "means": comparisons.means_table,
    "added_value": comparisons.added_value_table,
    "splits": generalisation.splits_table,
    "within_task": generalisation.within_task_table,
    "transfer": generalisation.transfer_table,
    "coverage": decisions.coverage_table,
    "stopping": decisions.stopping_table,
}
FIGURES = {
    "grouped": figures.grouped_figure,
    "layers": figures.layers_figure,
    "learning": figures.learning_figure,
    "coverage": figures.coverage_figure,
    "by_turn": figures.by_turn_figure,
}


def write_evidence(settings: list[Evidence], folder: Path) -> list[Path]:
    """Write `intervals.csv`, the tables in `evidence/` and the figures in `figures/`."""
    texts = {"intervals.csv": csv_text(comparisons.intervals_frame(settings))}
    if by_turn := [decisions.by_turn_frame(each) for each in settings if len(each.prefixes)]:
        texts["evidence/by_turn.csv"] = csv_text(pd.concat(by_turn))
    for stem, make in TABLES.items():
        if table := make(settings):
            texts |= table.files(f"evidence/{stem}")
    for name, text in texts.items():
        write_text(folder / name, text)
    paths = [folder / name for name in texts]
    for stem, draw in FIGURES.items():
        if figure := draw(settings):
            paths += save_figure(figure, folder / "figures" / stem)
    return paths
