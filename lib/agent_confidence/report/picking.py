"""What a confidence buys where a task has several samples."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from agent_confidence.evaluation import bootstrap, draw_groups
from agent_confidence.evaluation.intervals import ratio
from agent_confidence.evaluation.result import Result
from agent_confidence.evaluation.samples import picked, retry_curve
from agent_confidence.report import style
from agent_confidence.report.inputs import with_grouped
from agent_confidence.report.layout import Table
from agent_confidence.report.sheet import DIFFERENCE, Sheet


def best_of_n_table(settings: list[Result]) -> Table | None:
    """Table 14: the success rate when each method picks one of a task's samples."""
    sheet = Sheet()
    for each in _sampled(settings):
        rows, weights = each.population, draw_groups(each.population["group"])
        rules = {
            "random": ("A random one", np.zeros(len(rows))),
            "shortest": ("The fewest tokens", 1 / rows["tokens"]),
            "majority": ("A majority vote", rows["agreement"]),
            "oracle": ("The oracle", rows["success"]),
        }
        scores = {name: score for name, (_, score) in rules.items()} | dict(each.confidences())
        shares = {name: picked(score, rows["task"]) for name, score in scores.items()}
        rates = {name: ratio(rows["success"] * s, s, weights) for name, s in shares.items()}
        tasks = f"{rows['task'].nunique():,} tasks"
        sheet.panel(f"{each.name}: {len(rows):,} samples of {tasks}", "Pick", setting=each.name)
        for name, score in scores.items():
            if name in rules:
                sheet.row(rules[name][0], method=name)
            else:
                sheet.method(each, name)
            sheet.cell("Success rate", rates[name], ".1%", figure="success_rate")
            gain = None if name == "random" else rates[name] - rates["random"]
            sheet.cell("minus random", gain, DIFFERENCE, figure="minus_random")
            area = bootstrap(rows["success"], score, weights)["auroc"]
            sheet.cell("AUROC", None if name in ("random", "oracle") else area, figure="auroc")
    return sheet.table(
        14,
        "Picking one of a task's samples, by probes that were not fitted on that task.",
        "Ties are shared alike. The vote goes to the last output that most samples agree on; an "
        "error agrees with nothing. The oracle picks a success wherever there is one. The AUROC "
        "is that of the same score, over all the episodes.",
    )


def retry_frame(settings: list[Result]) -> pd.DataFrame | None:
    """`retry_curve` for Fusion, or else the first method. A task that lost a sample is left out."""
    frames = []
    for each in _sampled(settings):
        method = "fusion" if "fusion" in each.methods else each.methods[0]
        rows = each.population.assign(confidence=each.confidences()[method].to_numpy())
        counts = rows.groupby("task")["task"].transform("size")
        rows = rows[counts == counts.max()]
        about = {"setting": each.name, "method": method, "tasks": rows["task"].nunique()}
        frames.append(retry_curve(rows).assign(**about))
    return pd.concat(frames, ignore_index=True) if frames else None


@style.styled
def retry_figure(settings: list[Result]) -> Figure | None:
    """Success against tokens: sampling until a run is confident, beside always sampling n."""
    if (frame := retry_frame(settings)) is None:
        return None
    found, results = frame.groupby(["setting", "method", "tasks"]), {s.name: s for s in settings}
    titles = [f"{name}\n{results[name].label(m)}, {n:,} tasks" for name, m, n in found.groups]
    figure, panels = style.new_panels(titles, 2.6)
    for axes, ((_, method, _), rows) in zip(panels, found, strict=True):
        until, always = (rows[rows["rule"] == rule] for rule in ("until confident", "always"))
        color, columns = style.method_look(method).color, ("tokens", "success_rate")
        axes.plot(*columns, data=until, color=color, label="Until confident")
        axes.plot(*columns, "o:", data=always, color="black", label="Best of n")
        for row in always.itertuples():
            place = (row.tokens, row.success_rate)
            axes.annotate(f"n = {row.at:g}", place, (4, -9), textcoords="offset points", size=7)
        axes.set(xlabel="Tokens generated for a task", xlim=(0, 1.15 * always["tokens"].max()))
        axes.set(ylabel="Tasks solved", ylim=(0, 1.1 * rows["success_rate"].max() or 1))
        axes.yaxis.set_major_formatter("{x:.0%}")
    return style.with_key(figure)


def _sampled(settings: list[Result]) -> list[Result]:
    return [each for each in with_grouped(settings) if "agreement" in each.population]
