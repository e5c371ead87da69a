"""Our results beside the paper's Table 1, whose figures are in `paper_table1.csv`."""

from pathlib import Path

import pandas as pd

from agent_confidence.report import inputs
from agent_confidence.report.layout import Panel, Table, cells
from agent_confidence.report.tables import ABSENT, METRICS, split_metrics

CREDIT = 'Table 1 of Mammen, Joswin and Medicherla, "Do Agents Know When They Succeed?"'


def beside_paper(settings: pd.DataFrame, predictions: pd.DataFrame) -> Table:
    """For each metric, a row for each of our settings and each of the paper's in the same env."""
    paper = pd.read_csv(Path(__file__).with_name("paper_table1.csv"))
    paper = paper[paper["env"].isin(settings["env"])]
    paper = paper.assign(source="paper", setting=paper["model"].str.split("/").str[-1])
    methods = list(paper["method"].unique())
    rates = {row.setting: row.success_rate for row in inputs.summaries(settings)}
    ours = split_metrics(settings, predictions, inputs.PAPER_SPLIT)
    ours = ours[ours["method"].isin(methods) & ours["env"].isin(paper["env"])]
    ours = ours.assign(source="ours", success_rate=ours["setting"].map(rates))
    keys = ["env", "source", "setting"]
    frame = pd.concat([ours, paper])[[*keys, "model", "n", "success_rate", "method", *METRICS]]
    frame = frame.sort_values("env", kind="stable", ignore_index=True)

    def panel(metric: str) -> Panel:
        rows = []
        for (env, source, setting), found in frame.groupby(keys, sort=False):
            values = found.set_index("method")[metric].reindex(methods)
            name = f"{inputs.env_label(env)}, {source}: {setting}"
            size = f"{found['n'].iloc[0]:,}", f"{found['success_rate'].astype(float).iloc[0]:.1%}"
            rows.append(cells(name, *size, *(ABSENT if pd.isna(v) else f"{v:.3f}" for v in values)))
        header = cells("Setting", "Episodes", "Success", *map(inputs.method_label, methods))
        return Panel(METRICS[metric], [header], rows)

    notes = [
        f'Rows marked "paper" are not our measurements. They are {CREDIT}.',
        "The prompts and harness differ, and the models may, so compare orders and not values.",
    ]
    caption = "Our settings beside the paper's, on stratified folds."
    return Table(1, caption, [panel(metric) for metric in METRICS], notes, frame)
