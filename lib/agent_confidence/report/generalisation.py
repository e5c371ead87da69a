"""How far a probe carries: to stricter splits, within a task, and to another environment."""

from agent_confidence.evaluation import bootstrap, draw_groups
from agent_confidence.evaluation.intervals import ratio, within_task_pairs
from agent_confidence.evaluation.population import MIN_GROUPS
from agent_confidence.evaluation.result import Result
from agent_confidence.report.inputs import PAPER_SPLIT, with_grouped
from agent_confidence.report.layout import Table
from agent_confidence.report.notes import split_notes
from agent_confidence.report.sheet import DIFFERENCE, Sheet

_LESS_TRIVIAL = "grouped, less vacuous"
"""The CSV's name for the step."""


def splits_table(settings: list[Result]) -> Table | None:
    """Table 7: what each method's AUROC loses from split to split, and without trivial tasks."""
    sheet, notes = Sheet(), split_notes(settings)
    for each in with_grouped(settings):
        if PAPER_SPLIT not in each.splits:
            continue
        papers, grouped = each.estimates(PAPER_SPLIT), each.estimates("grouped")
        steps = {"to grouped": (papers, grouped)}
        if "database" in each.splits:
            by_database = each.estimates("grouped", drawn="database")
            steps["grouped to database"] = by_database, each.estimates("database")
        if "vacuous" in each.population and each.population["vacuous"].any():
            rest = each.population["success"][~each.population["vacuous"].astype(bool)]
            counts = f"{rest.sum():,} of {len(rest):,}"
            notes.append(f"Without its trivial tasks, {counts} episodes of {each.name} succeed.")
            if sound := each.estimates("grouped", vacuous=False):
                steps[_LESS_TRIVIAL] = grouped, sound
            else:
                notes[-1] += " That is not estimable."
        sheet.panel(each.title(), setting=each.name)
        for method in each.methods:
            sheet.method(each, method)
            sheet.cell("AUROC, stratified", papers[method]["auroc"], step=PAPER_SPLIT)
            for step, (before, after) in steps.items():
                column = "without trivial tasks" if step == _LESS_TRIVIAL else step
                change = after[method]["auroc"] - before[method]["auroc"]
                sheet.cell(column, change, DIFFERENCE, step=step)
    return sheet.table(
        7,
        "The AUROC on the paper's folds, and its change with each stricter test.",
        "Where few tasks share a reference solution, the step to grouped is only the luck of "
        "other folds. The step to the database split resamples databases.",
        "A task is trivial if doing nothing solves it. That step leaves such tasks out of the "
        "scoring on the grouped folds, and keeps them in the fitting.",
        *notes,
    )


def within_task_table(settings: list[Result]) -> Table | None:
    """Table 8: the AUROC between episodes of one task, where tasks have several."""
    sheet = Sheet()
    for each in with_grouped(settings):
        success, tasks = each.population["success"], each.population["task"]
        confidences = each.confidences("grouped")
        pairs = {m: within_task_pairs(success, own, tasks) for m, own in confidences.items()}
        if len(mixed := pairs[each.methods[0]]) < MIN_GROUPS:
            continue
        weights = draw_groups(each.population.groupby("task")["group"].first()[mixed.index])
        counts = f"{len(mixed)} tasks have both outcomes, in {mixed['pairs'].sum()} pairs"
        sheet.panel(f"{each.name}: {counts}", setting=each.name)
        for method, own in pairs.items():
            sheet.method(each, method)
            sheet.cell("AUROC, all pairs", each.estimates("grouped")[method]["auroc"], pairs="all")
            within = ratio(own["wins"], own["pairs"], weights)
            sheet.cell("Within a task", within, pairs="within a task")
    caption = (
        "How often a success outranks a failure of the same task. A method that knows only how "
        "hard the task is scores 0.5."
    )
    return sheet.table(8, caption)


def transfer_table(settings: list[Result]) -> Table | None:
    """Table 9: the AUROC of probes that were fitted in another environment."""
    sheet = Sheet()
    for each in with_grouped(settings):
        if each.transfer.empty:
            continue
        population, weights = each.population, draw_groups(each.population["group"])
        found = {(each.name, m): own["auroc"] for m, own in each.estimates("grouped").items()}
        for key, rows in each.transfer.groupby(["source", "method"], sort=False):
            rows = rows.set_index("episode").loc[population["episode"]]
            ranks = rows["log_odds" if "log_odds" in rows else "confidence"].rank(pct=True)
            found[key] = bootstrap(population["success"], ranks, weights)["auroc"]
        sheet.panel(f"Tried on {each.name}", "Fitted on", setting=each.name, source=None)
        for method in each.transfer["method"].unique():
            sheet.row(each.label(method), method=method)
            for source in [each.name, *each.transfer["source"].unique()]:
                column = "its own other folds" if source == each.name else source
                sheet.cell(column, found.get((source, method)), source=source)
    absent = "A dash means that the episodes' hidden states were not at hand: a replay fills it in."
    return sheet.table(9, "Transfer: the AUROC of another environment's probe.", absent)
