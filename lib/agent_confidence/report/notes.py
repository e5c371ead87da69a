"""What a reader must know before trusting a table's figures."""

from agent_confidence.evaluation import auroc_standard_error
from agent_confidence.report.inputs import Summary

LITTLE_REASONING = 0.5
"""The share of turns with reasoning below which the notes say so."""


def chance_margin(row: Summary) -> float:
    """How far from 0.5 the AUROC of random guesses strays, 95 times in 100."""
    return 1.96 * auroc_standard_error(0.5, row.successes, row.failures)


def not_estimable(row: Summary) -> str:
    return f"not estimable: {row.not_estimable.removeprefix('not estimable: ')}"


def metric_notes(rows: list[Summary]) -> list[str]:
    notes = [f"Setting {row.setting} is {not_estimable(row)}." for row in rows if row.not_estimable]
    notes += [
        f"The {split} split of {row.setting} is not estimable: {reason}."
        for row in rows
        if not row.not_estimable
        for split, reason in row.splits_not_estimable.items()
    ]
    notes += [
        f"Setting {row.setting} lacks {', '.join(row.lacking)}: self_report needs ask_self_report, "
        "and the others a replay."
        for row in rows
        if row.lacking
    ]
    if estimable := [row for row in rows if not row.not_estimable]:
        notes += [
            _sample_size_note(estimable),
            "The base rate answers with the success rate every time. Its ECE is 0, so a low ECE "
            "alone shows little: a useful method has a lower Brier score than the base rate.",
            *_turn_count_notes(estimable),
            *_reasoning_notes(estimable),
        ]
    return notes + _flag_notes(rows) + switch_notes(rows)


def _flag_notes(rows: list[Summary]) -> list[str]:
    return [
        f"The audit flags some tasks of {row.setting}, whose labels are doubtful: "
        + ", ".join(f"{count} {kind}" for kind, count in row.flagged.items())
        + "."
        for row in rows
        if row.flagged
    ]


def switch_notes(rows: list[Summary]) -> list[str]:
    names: dict[str, list[str]] = {}
    for row in rows:
        if row.switches:
            names.setdefault(row.switches, []).append(row.setting)
    return [
        f"Departures from the paper's protocol in {', '.join(settings)}: {switches}."
        for switches, settings in names.items()
    ]


def _sample_size_note(rows: list[Summary]) -> str:
    ranked = sorted(rows, key=chance_margin)
    extremes = ranked if len(ranked) < 3 else [ranked[0], ranked[-1]]
    margins = ", and up to ".join(
        f"±{chance_margin(row):.2f} in {row.setting} "
        f"({row.successes:,} successes, {row.failures:,} failures)"
        for row in extremes
    )
    return (
        f"A sample shows only so much. Random guesses score an AUROC of 0.5 {margins}. "
        "A gap of that size between two methods may be chance too. These are 95% margins from "
        "Hanley and McNeil's standard error; episodes that share a task or a gold widen them."
    )


def _turn_count_notes(rows: list[Summary]) -> list[str]:
    known = [row for row in rows if row.turns_auroc is not None]
    if not known:
        return []
    scores = ", ".join(f"{row.turns_auroc:.2f} in {row.setting}" for row in known)
    return [
        f"Counting turns, with fewer taken as better, has an AUROC of {scores}. An agent that sees "
        "no error stops sooner, and HTC and LTD can count, so they need no insight to match that."
    ]


def _reasoning_notes(rows: list[Summary]) -> list[str]:
    notes = []
    for row in rows:
        if "ltd" not in row.methods or (share := row.reasoning_share) is None:
            continue
        if share == 0:
            notes.append(
                f"LTD had no reasoning to read in {row.setting}: its reasoning and commitment "
                "features are constant there."
            )
        elif share < LITTLE_REASONING:
            notes.append(
                f"LTD had little reasoning to read in {row.setting}: {share:.1%} of the turns "
                "have any."
            )
    return notes
