"""How far a probe carries: to stricter splits, within a task, and to another environment."""

from functools import partial

import pandas as pd

from agent_confidence.evaluation import Estimate, bootstrap, draw_groups
from agent_confidence.evaluation.intervals import ratio, within_task_pairs
from agent_confidence.evaluation.population import MIN_GROUPS
from agent_confidence.probing.splits import DATABASE, GROUPED, STRATIFIED
from agent_confidence.report.evidence.cells import INTERVALS, Sheet, controls_apart
from agent_confidence.report.evidence.comparisons import not_estimable_notes
from agent_confidence.report.evidence.setting import Estimates, Evidence, with_grouped
from agent_confidence.report.inputs import method_label
from agent_confidence.report.layout import Cell, Row, Table

Steps = dict[str, tuple[Estimates, Estimates]]


def splits_table(settings: list[Evidence]) -> Table | None:
    """Table 7: what each method's AUROC loses from split to split, and without vacuous tasks."""
    sheet, notes = Sheet(), not_estimable_notes(settings)

    def row(each: Evidence, steps: Steps, method: str) -> Row:
        cell = partial(sheet.cell, setting=each.name, method=method)
        start = cell(each.estimates(STRATIFIED.name)[method]["auroc"], step=STRATIFIED.name)
        return [Cell(each.label(method)), start] + [
            cell(after[method]["auroc"] - before[method]["auroc"], "+.3f", step=step)
            for step, (before, after) in steps.items()
        ]

    for each in with_grouped(settings):
        if STRATIFIED.name not in each.splits:
            continue
        steps = {"to grouped": (each.estimates(STRATIFIED.name), each.estimates())}
        if DATABASE.name in each.splits:
            by_database = each.estimates(GROUPED.name, drawn="database")
            steps["grouped to database"] = by_database, each.estimates(DATABASE.name)
        if (vacuous := each.population["vacuous"].astype(bool)).any():
            counts = f"{each.population['success'][~vacuous].sum():,} of {(~vacuous).sum():,}"
            notes.append(f"Without its vacuous tasks, {counts} episodes of {each.name} succeed.")
            if sound := each.estimates(vacuous=False):
                steps["grouped, less vacuous"] = each.estimates(), sound
            else:
                notes[-1] += " That is not estimable."
        rows = controls_apart(each.methods, partial(row, each, steps))
        sheet.panel(each.title(), ["Method", "AUROC, stratified", *steps], rows)
    return sheet.table(
        7,
        "The AUROC on the paper's folds, and its change with each stricter test.",
        INTERVALS + " The step to the database split draws whole databases.",
        "Where few tasks share a gold, the step to grouped is only the luck of other folds. "
        "Vacuous tasks, on which doing nothing succeeds, are left out of the scoring, and stay in "
        "the fitting.",
        *notes,
    )


def within_task_table(settings: list[Evidence]) -> Table | None:
    """Table 8: the AUROC between episodes of one task, where tasks have several."""
    sheet = Sheet()

    def row(each: Evidence, within: dict[str, Estimate], method: str) -> Row:
        cell = partial(sheet.cell, setting=each.name, method=method)
        overall = cell(each.estimates()[method]["auroc"], pairs="all")
        return [Cell(each.label(method)), overall, cell(within[method], pairs="within a task")]

    for each in with_grouped(settings):
        success, tasks = each.population["success"], each.population["task"]
        pairs = {m: within_task_pairs(success, c, tasks) for m, c in each.confidences().items()}
        if len(mixed := pairs[each.methods[0]]) < MIN_GROUPS:
            continue
        weights = draw_groups(each.population.groupby("task")["group"].first()[mixed.index])
        within = {method: ratio(p["wins"], p["pairs"], weights) for method, p in pairs.items()}
        title = (
            f"{each.name}: {len(mixed)} tasks have both outcomes, in {mixed['pairs'].sum()} pairs"
        )
        rows = controls_apart(each.methods, partial(row, each, within))
        sheet.panel(title, ["Method", "AUROC, all pairs", "Within a task"], rows)
    caption = (
        "Knowing this run from knowing this task: how often a success outranks a failure of the "
        "same task. A method that knows only how hard the task is scores 0.5."
    )
    return sheet.table(8, caption, INTERVALS)


def transfer_table(settings: list[Evidence]) -> Table | None:
    """Table 9: the AUROC of probes that were fitted in another environment."""
    sheet = Sheet()
    for each in with_grouped(settings):
        if each.transfer.empty:
            continue
        population, weights = each.population, draw_groups(each.population["group"])
        found = {(each.name, method): own["auroc"] for method, own in each.estimates().items()}
        for key, rows in each.transfer.groupby(["source", "method"], sort=False):
            confidence = rows.set_index("episode")["confidence"][population["episode"]]
            found[key] = bootstrap(population["success"], confidence, weights)["auroc"]
        sources = [each.name, *each.transfer["source"].unique()]
        lines = [
            [Cell(method_label(method))]
            + [
                sheet.cell(
                    found.get((source, method)), setting=each.name, source=source, method=method
                )
                for source in sources
            ]
            for method in pd.unique(each.transfer["method"])
        ]
        header = ["Fitted on", "its own other folds", *sources[1:]]
        sheet.panel(f"Tried on {each.name}", header, lines)
    caption = "Transfer: the AUROC of another environment's probe."
    absent = "A dash means that the episodes' hidden states were not at hand: a replay fills it in."
    return sheet.table(9, caption, INTERVALS, absent)
