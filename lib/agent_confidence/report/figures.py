"""The figures of the results. Each takes the frames that `tables` describes."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from agent_confidence.evaluation import auroc, base_rate_brier, brier, ece, reliability_bins
from agent_confidence.report import inputs
from agent_confidence.report.inputs import PAPER_SPLIT, main_methods, method_label, summaries
from agent_confidence.report.notes import chance_margin
from agent_confidence.report.style import GUIDE, PAGE_WIDTH, method_look, new_figure, styled, wrap
from agent_confidence.report.tables import METRICS, split_metrics

PANELS_ACROSS = 4
UNIT_TICKS = ((0, 0.5, 1), ("0", "0.5", "1"))
BAND = "#e3e3e3"


@styled
def reliability_figure(predictions: pd.DataFrame, setting: str, split: str = PAPER_SPLIT) -> Figure:
    """For each method, success rate against confidence in ten bins, above the bins' counts."""
    methods = main_methods(predictions, setting, split)
    figure, places = _method_panels(methods, setting, height=2.55)
    all_bins = {m: reliability_bins(r["success"], r["confidence"]) for m, r in methods.items()}
    tallest = max(bins["count"].max() for bins in all_bins.values())
    for (method, rows), place in zip(methods.items(), places, strict=True):
        look, bins = method_look(method), all_bins[method].dropna()
        grid = place.subgridspec(2, 1, height_ratios=(2.6, 1))
        curve, counts = figure.add_subplot(grid[0]), figure.add_subplot(grid[1])
        y, confidence = rows["success"], rows["confidence"]
        scores = f"ECE {ece(y, confidence):.3f}, Brier {brier(y, confidence):.3f}"
        curve.set_title(f"{wrap(method_label(method), 22)}\n{scores}")
        _diagonal(curve)
        curve.tick_params(labelbottom=False)
        points = bins["confidence"], bins["success_rate"]
        curve.plot(*points, color=look.color, linewidth=0.8)
        # A bin of two episodes should not look as sure as one of two hundred.
        sizes = 4 + 26 * bins["count"] / bins["count"].max()
        curve.scatter(*points, sizes, look.color, marker=look.marker, clip_on=False, zorder=3)

        bars = counts.bar(bins["lower"] + 0.05, bins["count"], width=0.088, color=look.color)
        counts.bar_label(bars, fontsize=6, padding=1.5, rotation=90 if tallest > 99 else 0)
        headroom = 1.4 if tallest < 100 else 1.3 + 0.25 * len(str(tallest))
        counts.set(xlim=curve.get_xlim(), ylim=(0, tallest * headroom), yticks=[])
        counts.set_xticks(*UNIT_TICKS)
        counts.set_xlabel("Confidence")
        if place.is_first_col():
            curve.set_ylabel("Success rate")
            counts.set_ylabel("Episodes")
            figure.align_ylabels([curve, counts])
    return figure


@styled
def roc_figure(predictions: pd.DataFrame, setting: str, split: str = PAPER_SPLIT) -> Figure:
    """Every method's ROC curve, with its area."""
    methods = main_methods(predictions, setting, split)
    height = 3.75 + 0.16 * ceil(len(methods) / 2)
    figure = new_figure(PAGE_WIDTH / 2, height, _heading(methods, setting, with_brier=False))
    axes = figure.subplots()
    _diagonal(axes)
    for method, rows in methods.items():
        y, confidence, look = rows["success"], rows["confidence"], method_look(method)
        false_positives, true_positives, _ = roc_curve(y, confidence)
        label = f"{wrap(method_label(method), 16)}: {auroc(y, confidence):.3f}"
        axes.plot(
            false_positives, true_positives, color=look.color, linestyle=look.linestyle, label=label
        )
    axes.set(
        xlabel="False positive rate (failures accepted)",
        ylabel="True positive rate (successes accepted)",
    )
    figure.legend(loc="outside lower center", ncols=2, title="AUROC", handlelength=3)
    return figure


@styled
def outcome_figure(predictions: pd.DataFrame, setting: str, split: str = PAPER_SPLIT) -> Figure:
    """For each method, the confidences of the successes (upwards) and the failures (downwards)."""
    methods = main_methods(predictions, setting, split)
    figure, places = _method_panels(methods, setting, height=1.9)
    first: Axes | None = None
    for (method, rows), place in zip(methods.items(), places, strict=True):
        axes = figure.add_subplot(place, sharey=first)
        first = first or axes
        color = method_look(method).color
        edges = np.linspace(0, 1, 21 if len(rows) >= 200 else 11)
        for label, direction, fill in ((1, 1, color), (0, -1, "white")):
            counts, _ = np.histogram(rows.loc[rows["success"] == label, "confidence"], edges)
            axes.bar(
                edges[:-1][counts > 0],
                direction * counts[counts > 0],
                width=edges[1],
                align="edge",
                facecolor=fill,
                edgecolor="white" if label else color,
                linewidth=0.3 if label else 0.7,
            )
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set(title=wrap(method_label(method), 22), xlabel="Confidence", xlim=(-0.02, 1.02))
        axes.set_xticks(*UNIT_TICKS)
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_formatter(lambda count, _: f"{abs(count):.0f}")
        axes.tick_params(labelleft=place.is_first_col())
        if place.is_first_col():
            axes.set_ylabel("Episodes")
    key = [
        Patch(facecolor=GUIDE, label="Successes (up)"),
        Patch(facecolor="white", edgecolor=GUIDE, label="Failures (down)"),
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=2)
    return figure


@styled
def methods_figure(
    settings: pd.DataFrame, predictions: pd.DataFrame, split: str = PAPER_SPLIT
) -> Figure:
    """The methods side by side: a row for each setting, a panel for each metric."""
    rows, metrics = summaries(settings), split_metrics(settings, predictions, split)
    methods = list(metrics["method"].unique())
    methods = [method for method in methods if not inputs.is_control(method)] or methods
    row_height = max(0.085 * len(methods) + 0.15, 0.9 / len(rows), 0.45)
    key_rows = ceil((len(methods) + 2) / 6)
    figure = new_figure(PAGE_WIDTH, 0.5 + 0.2 * key_rows + row_height * len(rows))
    columns = figure.subplots(1, len(METRICS), sharey=True, gridspec_kw={"wspace": 0.06})
    panels = dict(zip(METRICS, columns, strict=True))
    position = {row.setting: index for index, row in enumerate(rows)}

    key: list[Line2D | Patch] = []
    for index, method in enumerate(methods):
        own, look = metrics[metrics["method"] == method], method_look(method)
        heights = own["setting"].map(position) + 0.76 * ((index + 0.5) / len(methods) - 0.5)
        for metric, axes in panels.items():
            (dots,) = axes.plot(own[metric], heights, **look._replace(linestyle="")._asdict())
        dots.set_label(wrap(method_label(method), 18))
        key.append(dots)
    for index, row in enumerate(rows):
        if row.not_estimable:
            text = f"not estimable\n({row.successes:,} of {row.episodes:,} succeed)"
            for axes in panels.values():
                place = axes.get_yaxis_transform()
                axes.text(0.5, index, text, transform=place, ha="center", va="center", size=7)
            continue
        margin, reference = chance_margin(row), base_rate_brier(row.successes / row.episodes)
        panels["auroc"].barh(index, 2 * margin, 0.84, 0.5 - margin, color=BAND)
        panels["brier"].vlines(reference, index - 0.42, index + 0.42, "black", linewidth=0.8)

    for metric, axes in panels.items():
        axes.set_xlabel(
            f"{METRICS[metric]} ({'higher' if metric == 'auroc' else 'lower'} is better)"
        )
        axes.use_sticky_edges = False
        axes.margins(x=0.08)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10)))
        axes.tick_params(axis="y", length=0)
        for index in range(1, len(rows)):
            axes.axhline(index - 0.5, color=BAND, linewidth=0.6)
    panels["ece"].set_xlim(left=0)
    models, benchmarks = inputs.model_labels(rows), inputs.benchmark_labels(rows)
    names = [
        f"{wrap(models[row.model], 32)}\n{wrap(benchmarks[row.setting], 32)}, n = {row.episodes:,}"
        for row in rows
    ]
    panels["auroc"].set_yticks(range(len(rows)), names)
    panels["auroc"].set_ylim(len(rows) - 0.5, -0.5)
    key += [
        Patch(color=BAND, label="Guessing (95%)"),
        Line2D([], [], color="black", marker="|", markersize=8, linestyle="", label="Base rate"),
    ]
    figure.legend(handles=key, loc="outside upper center", ncols=ceil(len(key) / key_rows))
    return figure


def _heading(methods: dict[str, pd.DataFrame], setting: str, with_brier: bool) -> str:
    y = next(iter(methods.values()))["success"]
    reference = f"; base-rate Brier {base_rate_brier(y.mean()):.3f}" if with_brier else ""
    return f"{' '.join(setting.split())}\n{y.sum():,.0f} of {len(y):,} succeed{reference}"


def _method_panels(
    methods: dict[str, pd.DataFrame], setting: str, height: float
) -> tuple[Figure, list[SubplotSpec]]:
    """A figure with a place for each method, in rows that are as even as can be."""
    down = ceil(len(methods) / PANELS_ACROSS)
    across = ceil(len(methods) / down)
    width = PAGE_WIDTH * max(across, 2) / PANELS_ACROSS
    figure = new_figure(width, 0.45 + height * down, _heading(methods, setting, with_brier=True))
    grid = figure.add_gridspec(down, across)
    return figure, [grid[index] for index in range(len(methods))]


def _diagonal(axes: Axes) -> None:
    axes.plot((0, 1), (0, 1), color=GUIDE, linewidth=0.5, zorder=0)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.set_xticks(*UNIT_TICKS)
    axes.set_yticks(*UNIT_TICKS)
