"""Figures with a panel for each setting. One is None where no setting has it."""

from collections.abc import Collection
from math import ceil

import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agent_confidence.evaluation import base_rate_brier, risk_coverage
from agent_confidence.evaluation.result import Result
from agent_confidence.evaluation.studies import PLACES
from agent_confidence.report import style
from agent_confidence.report.comparisons import WITHOUT_STATES
from agent_confidence.report.decisions import by_turn_frame
from agent_confidence.report.inputs import with_grouped
from agent_confidence.report.style import BAND, GUIDE, method_look, styled, with_key, wrap


@styled
def grouped_figure(settings: list[Result]) -> Figure | None:
    """Every method's and control's AUROC on the grouped split, with its interval."""
    if not (settings := with_grouped(settings)):
        return None
    height = 0.75 + 0.16 * len({method for each in settings for method in each.methods})
    figure, panels = _panels(settings, height, sharex=True)
    for axes, each in panels:
        draw_intervals(axes, each, settings, "auroc", "grouped")
    axes.set_xlim(right=1)
    figure.supxlabel("AUROC on grouped folds, with its 95% interval. Controls are grey.")
    return figure


def method_rows(axes: Axes, among: list[Result], shown: Collection[str] = ()) -> dict[str, float]:
    """Label a row for each method that any of `among` has, controls last, and give its place."""
    owners = {m: each for each in among for m in each.methods if m in shown or not shown}
    controls = {method: each.is_control(method) for method, each in owners.items()}
    ordered = sorted(owners, key=controls.__getitem__)
    places = {method: index + 0.6 * controls[method] for index, method in enumerate(ordered)}
    axes.set_yticks(list(places.values()), [wrap(owners[m].label(m), 24) for m in places])
    axes.set_ylim(max(places.values()) + 0.6, -0.6)
    axes.grid(axis="x", linewidth=0.3, color=BAND)
    axes.tick_params(axis="y", length=0)
    return places


def draw_intervals(axes: Axes, own: Result, among: list[Result], metric: str, split: str) -> None:
    """A row for each method that any of `among` has, and a line where guessing lies."""
    places = method_rows(axes, among)
    base = base_rate_brier(own.population["success"].mean())
    axes.axvline({"auroc": 0.5, "brier": base, "ece": 0}[metric], color=GUIDE, linewidth=0.5)
    for method, estimates in own.estimates(split).items():
        (value, low, high), look = estimates[metric].interval(), method_look(method)
        axes.hlines(places[method], low, high, look.color)
        axes.plot(value, places[method], color=look.color, marker=look.marker, clip_on=False)


@styled
def layers_figure(settings: list[Result]) -> Figure | None:
    """A heat map of the AUROC by layer and boundary."""
    if not (settings := [each for each in settings if len(each.layers)]):
        return None
    figure, panels = _panels(settings, 2.3)
    for axes, each in panels:
        grid = each.layers.pivot(index="place", columns="layer", values="auroc").loc[list(PLACES)]
        grid = grid.rename(lambda place: place.replace("_", " ")).rename_axis(None)
        numbers = {"annot": len(grid.columns) <= 8, "fmt": ".2f", "annot_kws": {"size": 6}}
        ticks = {"xticklabels": ceil(len(grid.columns) / 8), "yticklabels": True}
        sns.heatmap(grid, vmin=0.5, vmax=1, cmap="cividis", cbar=False, ax=axes, **numbers, **ticks)
        for text in axes.texts:
            text.set_color("black" if float(text.get_text()) > 0.78 else "white")
        axes.set_xlabel("Layer")
        axes.tick_params(length=0, labelrotation=0)
    label = "AUROC on grouped folds"
    figure.colorbar(axes.collections[0], ax=figure.axes, label=label, extend="min", aspect=30)
    return figure


@styled
def learning_figure(settings: list[Result]) -> Figure | None:
    """The AUROC against the number of labelled episodes."""
    if not (settings := [each for each in settings if len(each.learning)]):
        return None
    figure, panels = _panels(settings, 2.2)
    for axes, each in panels:
        axes.axhline(0.5, color=GUIDE, linewidth=0.5)
        for method, rows in each.learning.groupby("method", sort=False):
            look = method_look(method)._asdict() | {"label": each.label(method), "legend": False}
            look["err_kws"] = {"alpha": 0.12, "linewidth": 0}
            sns.lineplot(rows, x="episodes", y="auroc", errorbar="se", ax=axes, mew=0, **look)
        sizes = sorted(each.learning["episodes"].unique())
        axes.set(xscale="log", xlabel="Labelled episodes", ylabel="")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
    figure.supylabel("AUROC: mean of the folds ± s.e.")
    return with_key(figure)


@styled
def coverage_figure(settings: list[Result]) -> Figure | None:
    """Risk against coverage: the success rate among the episodes kept."""
    if not (settings := with_grouped(settings)):
        return None
    figure, panels = _panels(settings, 2.2)
    for axes, each in panels:
        shown = [m for m in each.methods if not each.is_control(m) or m == WITHOUT_STATES]
        draw_coverage(axes, each, shown or each.methods, "grouped")
    figure.supylabel("Success rate among them")
    return with_key(figure)


def draw_coverage(axes: Axes, result: Result, methods: list[str], split: str) -> None:
    success = result.population["success"]
    axes.axhline(success.mean(), color=GUIDE, linewidth=0.5)
    for method, confidence in result.confidences(split)[methods].items():
        curve = risk_coverage(success, confidence)[9:]  # Fewer than ten episodes show only noise.
        look = method_look(method)._replace(marker="")._asdict()
        axes.plot(curve["coverage"], curve["success_rate"], **look, label=result.label(method))
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=(0, 0.5, 1), xlabel="Episodes kept")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")


@styled
def by_turn_figure(settings: list[Result]) -> Figure | None:
    """The live probes at each turn: AUROC, mean confidence against success rate, and ECE."""
    if (figures := by_turn_frame(settings)) is None or figures.empty:
        return None
    found, results = figures.groupby("setting", sort=False), {each.name: each for each in settings}
    figure = style.new_figure(style.PAGE_WIDTH, 0.4 + 1.7 * len(found))
    grid = figure.subplots(len(found), 3, squeeze=False, sharex="row")
    names = {"auroc": "AUROC", "confidence": "Mean confidence", "ece": "ECE"}
    for (setting, frame), panels in zip(found, grid, strict=True):
        each, frame = results[setting], frame.sort_values("turn")
        rates = frame[frame["metric"] == "success_rate"].drop_duplicates("turn")
        panels[0].axhline(0.5, color=GUIDE, linewidth=0.5)
        panels[1].bar(rates["turn"], rates["estimate"], 0.6, color=BAND, label="Success rate")
        for (metric, name), axes in zip(names.items(), panels, strict=True):
            by_method = frame[frame["metric"] == metric].groupby("method")
            for index, (method, rows) in enumerate(by_method):
                turns, look = rows["turn"] + 0.16 * index - 0.08, method_look(method)
                axes.plot(turns, rows["estimate"], **look._asdict(), label=each.label(method))
                axes.vlines(turns, rows["low"], rows["high"], look.color, linewidth=0.7)
            axes.set(ylabel=name, xlim=(0.5, rates["turn"].max() + 0.5))
        shown = rates[:: ceil(len(rates) / 5)]
        axes.set_xticks(shown["turn"], [f"{row.turn}\n({row.n:,})" for row in shown.itertuples()])
        panels[2].set_ylim(bottom=0)
        panels[0].set_title(wrap(each.name, 36), loc="left")
    figure.supxlabel("Turn, before its action runs (episodes that reach it)")
    return with_key(figure)


def _panels(
    settings: list[Result], height: float, sharex: bool = False
) -> tuple[Figure, list[tuple[Axes, Result]]]:
    outcomes = [(each.name, each.population["success"]) for each in settings]
    titles = [f"{name}\n{y.sum():,} of {len(y):,} succeed" for name, y in outcomes]
    figure, panels = style.new_panels(titles, height, sharex=sharex, sharey=True)
    return figure, list(zip(panels, settings, strict=True))
