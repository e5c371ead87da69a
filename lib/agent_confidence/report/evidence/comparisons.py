"""The methods against each other and the controls. A table is None where no setting has it."""

from functools import partial

import numpy as np
import pandas as pd

from agent_confidence.evaluation import Estimate, base_rate_brier, bootstrap, draw_groups
from agent_confidence.report.evidence.cells import INTERVALS, Sheet, controls_apart
from agent_confidence.report.evidence.setting import (
    REFERENCES,
    WITH_STATES,
    WITHOUT_STATES,
    Estimates,
    Evidence,
    winner,
    with_grouped,
)
from agent_confidence.report.inputs import method_label
from agent_confidence.report.layout import Cell, Row, Table, cells
from agent_confidence.report.tables import ABSENT, BASE_RATE, METRICS

_COMPARED = ("auroc", "brier")


def intervals_frame(settings: list[Evidence]) -> pd.DataFrame:
    """`intervals.csv`: every metric on every split, alone and `minus` each reference method."""
    records = [
        (each.name, split, method, metric, minus, *estimate.interval())
        for each in settings
        for split in each.splits
        for method in each.methods
        for metric in METRICS
        for minus in ("", *REFERENCES)
        if (estimate := _minus(each.estimates(split), method, metric, minus))
    ]
    columns = ["setting", "split", "method", "metric", "minus", "estimate", "low", "high"]
    return pd.DataFrame(records, columns=columns)


def grouped_table(settings: list[Evidence]) -> Table | None:
    """Table 3: the three metrics on the grouped split."""
    sheet = Sheet()

    def row(each: Evidence, winners: dict[str, str | None], method: str) -> Row:
        return [Cell(each.label(method))] + [
            sheet.cell(
                each.estimates()[method][metric],
                mark="*" * (winners.get(metric) == method),
                setting=each.name,
                method=method,
                metric=metric,
            )
            for metric in METRICS
        ]

    for each in with_grouped(settings):
        winners = {metric: winner(each.estimates(), metric) for metric in _COMPARED}
        base = f"{base_rate_brier(each.population['success'].mean()):.3f}"
        rows = controls_apart(each.methods, partial(row, each, winners))
        rows.append(cells(BASE_RATE, ABSENT, base, ABSENT))
        sheet.panel(each.title(), ["Method", *METRICS.values()], rows)
    return sheet.table(
        3,
        "Out-of-fold confidence on the grouped folds, where tasks that share a gold, and episodes "
        "of one task, are held out together.",
        INTERVALS,
        "A star marks an AUROC or Brier score that beats every other method and control, each by "
        "a paired interval. The last control holds Fusion's states, so it is no rival.",
        "A probe with nothing to learn can score far from 0.5, as shuffled labels may show: its "
        "folds get different base rates, and refitting adds noise that the intervals leave out.",
        *not_estimable_notes(settings),
    )


def differences_table(settings: list[Evidence]) -> Table | None:
    """Table 4: each method's paired difference from HTC and from ARP."""
    sheet = Sheet()

    def row(each: Evidence, metric: str, method: str) -> Row:
        keys = {"setting": each.name, "method": method, "metric": metric}
        return [Cell(each.label(method))] + [
            sheet.cell(_minus(each.estimates(), method, metric, other), "+.3f", **keys, minus=other)
            for other in REFERENCES
        ]

    for each in with_grouped(settings):
        for metric in _COMPARED:
            header = [METRICS[metric], *(f"minus {each.label(other)}" for other in REFERENCES)]
            sheet.panel(each.name, header, controls_apart(each.methods, partial(row, each, metric)))
    caption = (
        "Paired differences on the grouped folds. Above 0 is better for the AUROC, and below 0 "
        "for the Brier score."
    )
    return sheet.table(4, caption, INTERVALS)


def means_table(settings: list[Evidence]) -> Table | None:
    """Table 5: the mean over the settings, with and without those that shaped `fusion`."""
    sheet, settings = Sheet(), with_grouped(settings)
    unseen = [each for each in settings if not each.on_design_tasks]
    subsets = {"all settings": settings} if len(settings) > 1 else {}
    if unseen and len(unseen) < len(settings):
        subsets["without the tasks that Fusion was designed on"] = unseen

    def row(subset: str, means: Estimates, metric: str, method: str) -> Row:
        keys = {"settings": subset, "method": method, "metric": metric}
        return [Cell(method_label(method))] + [
            sheet.cell(_minus(means, method, metric, minus), spec, **keys, minus=minus)
            for minus, spec in (("", ".3f"), ("arp", "+.3f"))
        ]

    for subset, members in subsets.items():
        means = _means(members)
        title = f"{subset[0].upper()}{subset[1:]}: {', '.join(each.name for each in members)}"
        for metric in _COMPARED:
            rows = controls_apart(list(means), partial(row, subset, means, metric))
            sheet.panel(title, ["Method", METRICS[metric], "minus ARP"], rows)
    shared = "Settings that share a task are drawn together. Each setting counts the same."
    return sheet.table(5, "The mean over settings, on the grouped folds.", INTERVALS, shared)


def added_value_table(settings: list[Evidence]) -> Table | None:
    """Table 6: what the run's hidden states add to everything that is known without them."""
    sheet = Sheet()
    settings = [s for s in with_grouped(settings) if {WITH_STATES, WITHOUT_STATES} <= {*s.methods}]
    found = {each.name: each.estimates() for each in settings}
    if len(settings) > 1:
        found["(mean)"] = _means(settings)
    for metric in _COMPARED:
        rows = []
        for name, estimates in found.items():
            before, after = estimates[WITHOUT_STATES][metric], estimates[WITH_STATES][metric]
            cell = partial(sheet.cell, setting=name, metric=metric)
            figures = cell(before, states="without"), cell(after, states="with")
            rows.append([Cell(name), *figures, cell(after - before, "+.3f", states="difference")])
        sheet.panel(METRICS[metric], ["Setting", "Without", "With", "Difference"], rows)
    caption = (
        "What the run's hidden states add, on the grouped folds. One stack holds the task's state, "
        "the transcript's counts and words, the token probabilities and any self-report. The other "
        "holds Fusion's states too."
    )
    return sheet.table(6, caption, INTERVALS)


def not_estimable_notes(settings: list[Evidence]) -> list[str]:
    return [
        f"The {split} split of {each.name} is not estimable: {reason}."
        for each in settings
        for split, reason in each.not_estimable.items()
    ]


def _minus(estimates: Estimates, method: str, metric: str, other: str) -> Estimate | None:
    if method not in estimates or other == method or (other and other not in estimates):
        return None
    own = estimates[method][metric]
    return own - estimates[other][metric] if other else own


def _means(settings: list[Evidence]) -> Estimates:
    """Of the methods that all the settings have."""
    groups = [each.env + "/" + each.population["group"] for each in settings]
    ends = np.cumsum([len(each) for each in groups])
    draws = np.split(draw_groups(pd.concat(groups)), ends[:-1])
    methods = [m for m in settings[0].methods if all(m in each.methods for each in settings)]
    found: dict[str, list[dict[str, Estimate]]] = {method: [] for method in methods}
    for each, weights in zip(settings, draws, strict=True):
        for method, confidence in each.confidences()[methods].items():
            found[method].append(bootstrap(each.population["success"], confidence, weights))
    return {
        method: {metric: Estimate.mean([each[metric] for each in all_]) for metric in METRICS}
        for method, all_ in found.items()
    }
