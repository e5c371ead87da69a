"""The figures of the evidence, a panel for each setting. One is None where no setting has it."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from agent_confidence.probing.studies import PLACES
from agent_confidence.report.evidence.decisions import by_turn_frame, coverage_curves
from agent_confidence.report.evidence.setting import WITHOUT_STATES, Evidence, with_grouped
from agent_confidence.report.inputs import is_control
from agent_confidence.report.style import GUIDE, PAGE_WIDTH, method_look, new_figure, styled, wrap

PANELS_ACROSS = 4


@styled
def grouped_figure(settings: list[Evidence]) -> Figure | None:
    """Every method's and control's AUROC on the grouped split, with its interval."""
    if not (settings := with_grouped(settings)):
        return None
    labels = {method: each.label(method) for each in settings for method in each.methods}
    methods = sorted(labels, key=is_control)
    places = {method: index + 0.6 * is_control(method) for index, method in enumerate(methods)}
    figure, panels = _panels(settings, 0.75 + 0.16 * len(methods), sharex=True, sharey=True)
    for each, axes in zip(settings, panels, strict=True):
        axes.axvline(0.5, color=GUIDE, linewidth=0.5)
        for method, estimates in each.estimates().items():
            (value, low, high), look = estimates["auroc"].interval(), method_look(method)
            axes.hlines(places[method], low, high, look.color, linewidth=1.2)
            axes.plot(value, places[method], color=look.color, marker=look.marker, clip_on=False)
        axes.grid(axis="x", linewidth=0.3, color="#dddddd")
        axes.tick_params(axis="y", length=0)
    panels[0].set_yticks(list(places.values()), [wrap(labels[m], 24) for m in places])
    panels[0].set(ylim=(max(places.values()) + 0.6, -0.6), xlim=(None, 1))
    figure.supxlabel("AUROC on grouped folds, with its 95% interval. Controls are grey.")
    return figure


@styled
def layers_figure(settings: list[Evidence]) -> Figure | None:
    """A heat map of the AUROC by layer and boundary."""
    if not (settings := [each for each in settings if len(each.layers)]):
        return None
    figure, panels = _panels(settings, 2.3, sharey=True)
    for each, axes in zip(settings, panels, strict=True):
        grid = each.layers.pivot(index="place", columns="layer", values="auroc").loc[list(PLACES)]
        image = axes.imshow(grid, cmap="cividis", vmin=0.5, vmax=1, aspect="auto")
        if len(grid.columns) <= 8:
            for (row, column), value in np.ndenumerate(grid):
                color = "black" if value > 0.78 else "white"
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", size=6, c=color)
        step = ceil(len(grid.columns) / 8)
        axes.set_xticks(range(0, len(grid.columns), step), grid.columns[::step])
        axes.set_yticks(range(len(PLACES)), [place.replace("_", " ") for place in PLACES])
        axes.set_xlabel("Layer")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.colorbar(image, ax=panels, label="AUROC on grouped folds", extend="min", aspect=30)
    return figure


@styled
def learning_figure(settings: list[Evidence]) -> Figure | None:
    """The AUROC against the number of labelled episodes."""
    if not (settings := [each for each in settings if len(each.learning)]):
        return None
    figure, panels = _panels(settings, 2.2, sharey=True)
    for each, axes in zip(settings, panels, strict=True):
        axes.axhline(0.5, color=GUIDE, linewidth=0.5)
        for method, rows in each.learning.groupby("method", sort=False):
            curve, look = (
                rows.groupby("episodes")["auroc"].agg(["mean", "sem"]),
                method_look(method),
            )
            axes.plot(curve["mean"], **look._asdict(), label=each.label(method))
            band = curve["mean"] - curve["sem"], curve["mean"] + curve["sem"]
            axes.fill_between(curve.index, *band, color=look.color, alpha=0.12, linewidth=0)
        axes.set(xscale="log", xlabel="Labelled episodes")
        axes.set_xticks(curve.index, map(str, curve.index))
        axes.xaxis.set_minor_locator(NullLocator())
    figure.supylabel("AUROC: mean of the folds ± s.e.")
    return _with_key(figure, panels)


@styled
def coverage_figure(settings: list[Evidence]) -> Figure | None:
    """Risk against coverage: the success rate among the episodes kept."""
    if not (settings := with_grouped(settings)):
        return None
    figure, panels = _panels(settings, 2.2, sharey=True)
    for each, axes in zip(settings, panels, strict=True):
        axes.axhline(each.population["success"].mean(), color=GUIDE, linewidth=0.5)
        for method, curve in coverage_curves(each).items():
            if not is_control(method) or method == WITHOUT_STATES:
                look = method_look(method)._replace(marker="")._asdict()
                shown = curve[9:]  # Fewer than ten episodes show only noise.
                axes.plot(
                    shown["coverage"], shown["success_rate"], **look, label=each.label(method)
                )
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Episodes kept")
        axes.set_xticks((0, 0.5, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.supylabel("Success rate among them")
    return _with_key(figure, panels)


@styled
def by_turn_figure(settings: list[Evidence]) -> Figure | None:
    """The live probes at each turn: AUROC, mean confidence against success rate, and ECE."""
    found = [(each, by_turn_frame(each)) for each in settings if len(each.prefixes)]
    if not (found := [(each, frame) for each, frame in found if len(frame)]):
        return None
    figure = new_figure(PAGE_WIDTH, 0.4 + 1.7 * len(found))
    grid = figure.subplots(len(found), 3, squeeze=False, sharex="row")
    names = {"auroc": "AUROC", "confidence": "Mean confidence", "ece": "ECE"}
    for (each, frame), panels in zip(found, grid, strict=True):
        rates = frame[frame["metric"] == "success_rate"].drop_duplicates("turn").sort_values("turn")
        panels[0].axhline(0.5, color=GUIDE, linewidth=0.5)
        panels[1].bar(rates["turn"], rates["estimate"], 0.6, color="#dddddd", label="Success rate")
        for index, (method, rows) in enumerate(frame.groupby("method", sort=False)):
            look = method_look(method)
            for metric, axes in zip(names, panels, strict=True):
                own = rows[rows["metric"] == metric].sort_values("turn")
                turns = own["turn"] + 0.16 * index - 0.08
                axes.plot(turns, own["estimate"], **look._asdict(), label=each.label(method))
                axes.vlines(turns, own["low"], own["high"], look.color, linewidth=0.7)
        for axes, name in zip(panels, names.values(), strict=True):
            axes.set(ylabel=name, xlim=(0.5, rates["turn"].max() + 0.5))
            shown = rates[:: ceil(len(rates) / 5)]
            ticks = [f"{turn}\n({n:,})" for turn, n in zip(shown["turn"], shown["n"], strict=True)]
            axes.set_xticks(shown["turn"], ticks)
        panels[2].set_ylim(bottom=0)
        panels[0].set_title(wrap(each.name, 36), loc="left")
    figure.supxlabel("Turn, before its action runs (episodes that reach it)")
    return _with_key(figure, list(grid.flat))


def _panels(
    settings: Sequence[Evidence], height: float, **shared: bool
) -> tuple[Figure, list[Axes]]:
    down = ceil(len(settings) / PANELS_ACROSS)
    across = ceil(len(settings) / down)
    figure = new_figure(min(PAGE_WIDTH, 2 + 2 * across), 0.25 + height * down)
    panels = list(figure.subplots(down, across, squeeze=False, **shared).flat)  # type: ignore[call-overload]
    for index, spare in enumerate(panels[len(settings) :], start=len(settings)):
        spare.remove()
        panels[index - across].tick_params(labelbottom=True)
    for each, axes in zip(settings, panels, strict=False):
        success = each.population["success"]
        axes.set_title(f"{wrap(each.name, 24)}\n{success.sum():,} of {len(success):,} succeed")
    return figure, panels[: len(settings)]


def _with_key(figure: Figure, panels: list[Axes]) -> Figure:
    key = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    rows = ceil(len(key) / (int(figure.get_figwidth()) - 1))
    columns = ceil(len(key) / rows)
    figure.legend(key.values(), key, loc="outside upper center", ncols=columns, handlelength=3)
    return figure
