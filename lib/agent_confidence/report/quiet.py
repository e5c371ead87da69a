"""The episodes that show no error, whose failures look like successes."""

from dataclasses import replace

from matplotlib.figure import Figure

from agent_confidence.evaluation import why_not_estimable
from agent_confidence.evaluation.result import Estimates, Result
from agent_confidence.report import style
from agent_confidence.report.comparisons import WITH_STATES, WITHOUT_STATES, means_of
from agent_confidence.report.inputs import with_grouped
from agent_confidence.report.layout import Table
from agent_confidence.report.notes import left_out_notes
from agent_confidence.report.sheet import DIFFERENCE, Sheet
from agent_confidence.report.studies import method_rows

_FITTED = {"all": "Fitted on all", "quiet": "Fitted on these alone"}
_DIFFERENCES = {
    (WITH_STATES, WITHOUT_STATES): "What the states add",
    ("fusion", "arp"): "Fusion minus ARP",
    ("fusion", WITHOUT_STATES): "Fusion minus all controls",
    ("hindsight", "arp"): "Hindsight minus ARP",
    ("hindsight", WITHOUT_STATES): "Hindsight minus all controls",
}


def among_quiet(result: Result) -> Result:
    """The same predictions, of the quiet episodes alone."""
    rows = result.population[result.population["quiet"]].reset_index(drop=True)
    return replace(result, population=rows)


def _estimable(settings: list[Result]) -> tuple[list[Result], list[str]]:
    """The settings with enough quiet episodes of each outcome, and a note for each of the rest."""
    used, notes = [], []
    known = [each for each in with_grouped(settings) if "quiet" in each.population]
    for each in known:
        rows = among_quiet(each).population
        if reason := why_not_estimable(rows["success"], rows["group"]):
            notes.append(f"{each.name} is left out: among its quiet episodes, {reason}.")
        else:
            used.append(each)
    return used, notes + left_out_notes(settings, known, "it lacks grouped folds, or its episodes")


def _pools(settings: list[Result]) -> dict[str, list[Result]]:
    return {
        "(mean)": [each for each in settings if not each.exploratory],
        "(mean, exploratory)": [each for each in settings if each.exploratory],
    }


def quiet_table(settings: list[Result]) -> Table | None:
    """Table 13: the AUROC among quiet episodes, and what the states add there."""
    estimable, notes = _estimable(settings)
    sheet, used = Sheet(), [*map(among_quiet, estimable)]
    pools = _pools(used)
    for key, members in pools.items():
        if len(members) > 1:
            sheet.panel(f"The mean of {', '.join(each.name for each in members)}", setting=key)
            _fill(sheet, members)
    for each in used:
        sheet.panel(each.title(), setting=each.name)
        _fill(sheet, [each])
    if exploratory := ", ".join(each.name for each in pools["(mean, exploratory)"]):
        notes.append(f"The subset was chosen after {exploratory} had been seen.")
    return sheet.table(
        13,
        "The AUROC among quiet episodes, none of whose outputs is an error, on the grouped folds.",
        "A dash means that the method was not fitted on the quiet episodes alone: that takes its "
        "features, the study `learning`, and some episodes that are not quiet.",
        *notes,
    )


def _fill(sheet: Sheet, members: list[Result]) -> None:
    found: dict[str, Estimates] = {"all": means_of(members), "quiet": {}}
    if all(len(each.on_quiet) for each in members):
        found["quiet"] = means_of([replace(each, predictions=each.on_quiet) for each in members])
    for method in found["all"]:
        sheet.method(members[0], method)
        for fitted, column in _FITTED.items():
            sheet.cell(column, found[fitted].get(method, {}).get("auroc"), fitted=fitted)
    for names, label in _DIFFERENCES.items():
        if set(names) <= found["all"].keys():
            sheet.row(label, method=" minus ".join(names))
            for fitted, own in found.items():
                pair = [own[name]["auroc"] for name in names if name in own]
                difference = pair[0] - pair[1] if len(pair) == 2 else None
                sheet.cell(_FITTED[fitted], difference, DIFFERENCE, fitted=fitted)


@style.styled
def quiet_figure(settings: list[Result]) -> Figure | None:
    """Each method's mean AUROC among quiet episodes, beside that among all. A panel a pool."""
    if not (pools := [members for members in _pools(_estimable(settings)[0]).values() if members]):
        return None
    means = [(means_of(pool), means_of([*map(among_quiet, pool)])) for pool in pools]
    methods = {method for overall, _ in means for method in overall}
    figure = style.new_figure(min(style.PAGE_WIDTH, 2 + 2.5 * len(pools)), 1 + 0.17 * len(methods))
    [panels] = figure.subplots(1, len(pools), squeeze=False, sharex=True, sharey=True)
    for axes, pool, (overall, quiet) in zip(panels, pools, means, strict=True):
        axes.set_title(_pool_title(pool))
        axes.axvline(0.5, color=style.GUIDE, linewidth=0.5)
        places = method_rows(axes, [each for pool in pools for each in pool], methods)
        for method in overall:
            value, low, high = quiet[method]["auroc"].interval()
            color = style.method_look(method).color
            axes.hlines(places[method], low, high, color)
            axes.plot(value, places[method], "o", color=color, zorder=3)
            value = overall[method]["auroc"].interval()[0]
            axes.plot(value, places[method], "o", color=color, markerfacecolor="white")
    axes.plot([], [], "o-", color="black", label="Episodes that show no error")
    axes.plot([], [], "o", color="black", markerfacecolor="white", label="All episodes")
    axes.set_xlim(right=1)
    figure.supxlabel("Mean AUROC on grouped folds, with 95% intervals. Controls are grey.")
    return style.with_key(figure)


def _pool_title(pool: list[Result]) -> str:
    if len(pool) == 1:
        return style.wrap(pool[0].name, 40)
    models = ", ".join(dict.fromkeys(each.model.rpartition("/")[2] for each in pool))
    return f"{style.wrap(models, 40)}\n{len(pool)} settings" + ", exploratory" * pool[0].exploratory
