"""The methods against each other and the controls. A table is None where no setting has it."""

from itertools import product

import numpy as np
import pandas as pd

from agent_confidence.evaluation import Estimate, base_rate_brier, bootstrap, draw_groups
from agent_confidence.evaluation.result import Estimates, Result
from agent_confidence.evaluation.studies import SHUFFLES
from agent_confidence.report.inputs import BASE_RATE, METRICS, with_grouped
from agent_confidence.report.layout import ABSENT, Table
from agent_confidence.report.notes import left_out_notes, split_notes
from agent_confidence.report.sheet import DIFFERENCE, Sheet

REFERENCES = ("htc", "arp")
"""The methods that every other is compared with."""
WITHOUT_STATES, WITH_STATES = "combined", "combined_states"
_COMPARED = ("auroc", "brier")


def intervals_frame(settings: list[Result]) -> pd.DataFrame:
    """`intervals.csv`: every metric on every split, alone and `minus` each reference method."""
    records = [
        (each.name, split, method, metric, minus, *estimate.interval())
        for each in settings
        for split, method, metric, minus in product(
            each.splits, each.methods, METRICS, ("", *REFERENCES)
        )
        if (estimate := _minus(each.estimates(split), method, metric, minus))
    ]
    columns = ["setting", "split", "method", "metric", "minus", "estimate", "low", "high"]
    return pd.DataFrame(records, columns=columns)


def grouped_table(settings: list[Result]) -> Table | None:
    """Table 3: the three metrics on the grouped split."""
    sheet = Sheet()
    for each in with_grouped(settings):
        found = each.estimates("grouped")
        winners = {metric: _winner(found, metric) for metric in _COMPARED}
        sheet.panel(each.title(), setting=each.name)
        for method in each.methods:
            sheet.method(each, method)
            for metric, name in METRICS.items():
                star = winners.get(metric) == method
                sheet.cell(name, found[method][metric], star=star, metric=metric)
        base = base_rate_brier(each.population["success"].mean())
        sheet.row(BASE_RATE, {"AUROC": ABSENT, "Brier": f"{base:.3f}", "ECE": ABSENT})
    return sheet.table(
        3,
        "Out-of-fold confidence on the grouped folds, where the episodes of one task, and tasks "
        "with the same reference solution, are held out together.",
        "A star marks an AUROC or Brier score that beats every other method and control, each by "
        "a paired interval. A control that holds Fusion's states is not counted as a rival.",
        "A probe with nothing to learn can score far from 0.5, as shuffled labels may show: its "
        "folds get different base rates, and refitting adds noise that the intervals leave out.",
        *_shuffle_notes(settings),
        *split_notes(settings),
    )


def differences_table(settings: list[Result]) -> Table | None:
    """Table 4: each method's paired difference from HTC and from ARP."""
    sheet = Sheet()
    for each, metric in product(with_grouped(settings), _COMPARED):
        sheet.panel(each.name, METRICS[metric], setting=each.name)
        for method in each.methods:
            sheet.method(each, method)
            for other in REFERENCES:
                lead = _minus(each.estimates("grouped"), method, metric, other)
                column = f"minus {each.label(other)}"
                sheet.cell(column, lead, DIFFERENCE, metric=metric, minus=other)
    caption = (
        "Paired differences on the grouped folds. Above 0 is better for the AUROC, and below 0 "
        "for the Brier score."
    )
    return sheet.table(4, caption)


def means_table(settings: list[Result]) -> Table | None:
    """Table 5: the mean over the settings, with and without those that shaped our methods."""
    sheet, used = Sheet(), with_grouped(settings)
    notes = left_out_notes(settings, used, "its grouped split is not estimable")
    share = f"{len(used)} of {len(used) + len(notes)} settings" if notes else "all settings"
    subsets = [(share, "", used)] if len(used) > 1 else []
    untouched = {
        "without the tasks that Fusion was designed on": [s for s in used if not s.on_design_tasks],
        "without the exploratory settings": [s for s in used if not s.exploratory],
    }
    subsets += [
        (key, f", {key}", few) for key, few in untouched.items() if 0 < len(few) < len(used)
    ]
    for key, remark, members in subsets:
        means, names = means_of(members), ", ".join(each.name for each in members)
        if rare := {each.label(m) for each in members for m in each.methods if m not in means}:
            notes.append(f"Not all of {names} have {', '.join(sorted(rare))}: these get no mean.")
        for metric in _COMPARED if means else ():
            sheet.panel(f"The mean of {names}{remark}", settings=key)
            for method in means:
                sheet.method(members[0], method)
                sheet.cell(METRICS[metric], means[method][metric], metric=metric, minus="")
                lead = _minus(means, method, metric, "arp")
                sheet.cell("minus ARP", lead, DIFFERENCE, metric=metric, minus="arp")
    shared = "Each setting counts the same. A task that several share is resampled once for all."
    return sheet.table(5, "The mean over settings, on the grouped folds.", shared, *notes)


def added_value_table(settings: list[Result]) -> Table | None:
    """Table 6: what the run's hidden states add to everything that is known without them."""
    sheet = Sheet()
    used = [s for s in with_grouped(settings) if {WITH_STATES, WITHOUT_STATES} <= {*s.methods}]
    rows = [(each.name, each.name, each.estimates("grouped")) for each in used]
    if len(used) > 1:
        rows.append((f"The mean of these {len(used)}", "(mean)", means_of(used)))
    for metric in _COMPARED:
        sheet.panel(METRICS[metric], "Setting")
        for label, name, found in rows:
            before, after = found[WITHOUT_STATES][metric], found[WITH_STATES][metric]
            sheet.row(label, setting=name, metric=metric)
            sheet.cell("Without", before, states="without")
            sheet.cell("With", after, states="with")
            sheet.cell("Difference", after - before, DIFFERENCE, states="difference")
    caption = (
        "What the run's hidden states add, on the grouped folds. One probe is given the task's "
        "state, the transcript's counts and words, the token probabilities and any self-report. "
        "The other is given Fusion's states too."
    )
    lack = "it lacks one of the two probes on grouped folds"
    return sheet.table(6, caption, *left_out_notes(settings, used, lack))


def _shuffle_notes(settings: list[Result]) -> list[str]:
    spans = [
        f"{areas.min():.2f} to {areas.max():.2f} in {each.name}"
        for each in settings
        if len(areas := each.shuffles.get("auroc", []))
    ]
    note = f"Over {SHUFFLES} shuffles of the labels, the AUROC ranges from {', '.join(spans)}."
    return [note] if spans else []


def _winner(estimates: Estimates, metric: str) -> str | None:
    """The method, if any, whose paired interval against every rival excludes a tie."""
    rivals = {name: each[metric] for name, each in estimates.items() if name != WITH_STATES}
    for name, own in rivals.items():
        others = [other for rival, other in rivals.items() if rival != name]
        leads = [own - other if metric == "auroc" else other - own for other in others]
        if leads and all(lead.interval().low > 0 for lead in leads):
            return name
    return None


def _minus(estimates: Estimates, method: str, metric: str, other: str) -> Estimate | None:
    if method not in estimates or other == method or (other and other not in estimates):
        return None
    own = estimates[method][metric]
    return own - estimates[other][metric] if other else own


def means_of(settings: list[Result]) -> Estimates:
    """Of the methods that all the settings have."""
    groups = [each.env + "/" + each.population["group"] for each in settings]
    ends = np.cumsum([len(each) for each in groups])
    draws = np.split(draw_groups(pd.concat(groups)), ends[:-1])
    means = {}
    for method in settings[0].methods:
        if all(method in each.methods for each in settings):
            found = [
                bootstrap(each.population["success"], each.confidences("grouped")[method], weights)
                for each, weights in zip(settings, draws, strict=True)
            ]
            means[method] = {m: Estimate.mean([each[m] for each in found]) for m in METRICS}
    return means
