"""What a confidence buys: a better success rate among the runs kept, and tokens saved."""

from functools import partial

import numpy as np
import pandas as pd

from agent_confidence.evaluation import (
    Estimate,
    NotEstimable,
    bootstrap,
    draw_groups,
    risk_coverage,
    why_not_estimable,
)
from agent_confidence.evaluation.intervals import Weights, ratio
from agent_confidence.probing.live import stop_after_turn, stop_on_confidence
from agent_confidence.probing.saved import SavedProbe
from agent_confidence.report.evidence.cells import INTERVALS, Sheet, controls_apart
from agent_confidence.report.evidence.setting import Evidence, with_grouped
from agent_confidence.report.inputs import method_label
from agent_confidence.report.layout import Cell, Row, Table

COVERAGES = (0.1, 0.25, 0.5)
RECALL = 0.9
MOST_FIXED_TURNS = 9


def coverage_table(settings: list[Evidence]) -> Table | None:
    """Table 10: the success rate among the most confident episodes."""
    sheet = Sheet()

    def row(each: Evidence, confidences: pd.DataFrame, weights: Weights, method: str) -> Row:
        success, confidence = each.population["success"].to_numpy(), confidences[method]
        cell = partial(sheet.cell, spec=".1%", setting=each.name, method=method)
        kept = {share: _kept(confidence, share) for share in COVERAGES}
        return [Cell(each.label(method))] + [
            cell(ratio(success * own, own, weights), coverage=share) for share, own in kept.items()
        ]

    for each in with_grouped(settings):
        draw = partial(row, each, each.confidences(), draw_groups(each.population["group"]))
        header = ["Method", *(f"Keeping {share:.0%}" for share in COVERAGES)]
        sheet.panel(each.title(), header, controls_apart(each.methods, draw))
    caption = "The success rate among the most confident episodes, on the grouped folds."
    return sheet.table(10, caption, INTERVALS)


def coverage_curves(each: Evidence) -> dict[str, pd.DataFrame]:
    success = each.population["success"]
    return {method: risk_coverage(success, own) for method, own in each.confidences().items()}


def stopping_table(settings: list[Evidence], recall: float = RECALL) -> Table | None:
    """Table 11: stopping on the live confidence, beside stopping at a fixed turn."""
    sheet = Sheet()
    for each in settings:
        if each.prefixes.empty:
            continue
        by_method = dict(list(each.prefixes.groupby("method", sort=False)))
        rules = {each.label(m): stop_on_confidence(rows, recall) for m, rows in by_method.items()}
        turns = next(iter(by_method.values()))
        for turn in range(1, min(turns["turn"].max(), MOST_FIXED_TURNS + 1)):
            rules[f"After turn {turn}"] = stop_after_turn(turns, turn)
        weights, rows = draw_groups(next(iter(rules.values()))["group"]), []
        for rule, outcomes in rules.items():
            cell = partial(sheet.cell, spec=".1%", setting=each.name, rule=rule)
            kept = ratio(outcomes["success"] * ~outcomes["stopped"], outcomes["success"], weights)
            saved = ratio(outcomes["saved"], outcomes["tokens"], weights)
            rows.append(
                [Cell(rule), cell(kept, figure="recall"), cell(saved, figure="tokens_saved")]
            )
        sheet.panel(each.title(), ["Rule", "Successes kept", "Tokens saved"], rows)
    return sheet.table(
        11,
        f"Stopping early, to keep at least {recall:.0%} of the runs that would have succeeded.",
        "Three grouped folds fit the probe, a fourth sets its threshold and the fifth is scored, "
        "in rotation. The guarantee is for the average over such thresholds, and one fold with "
        "too few successes for it stops nothing. A fixed turn has no guarantee.",
        "The tokens are those that the agent generates. Those of the turn that is stopped are "
        "spent. A stop at an episode's last turn counts as a loss.",
        INTERVALS,
    )


def threshold_notes(probe: SavedProbe) -> list[str]:
    """A saved probe's thresholds for the usual guarantees, or why it has none."""
    if probe.live is None:
        return ["No probe for the monitor was fitted: that takes more groups of tasks."]
    live = f"{method_label(probe.record.method)}'s live confidence"
    stop = "The held-out successes are too few for a stop rule that keeps 90% of them."
    if threshold := probe.stop_threshold(0.9):
        stop = f"To keep 90% of the successes, stop a run once {live} is below {threshold:.4f}."
    try:
        accept = (
            "For at most 10% failures among the accepted runs, with 95% confidence, accept those "
            f"that end with {live} above {probe.accept_threshold(0.1, 0.95):.4f}."
        )
    except NotEstimable as reason:
        accept = f"Accept or escalate: {reason}"
    return [stop, accept]


def by_turn_frame(each: Evidence) -> pd.DataFrame:
    """The live probes at each turn, on the episodes that reach it, where those are estimable."""
    records = []
    for (method, turn), rows in each.prefixes.groupby(["method", "turn"], sort=False):
        y, confidence = rows["success"], rows["confidence"]
        if why_not_estimable(y, rows["group"]):
            continue
        weights, ones = draw_groups(rows["group"]), np.ones(len(rows))
        figures: dict[str, Estimate] = bootstrap(y, confidence, weights)
        figures["confidence"] = ratio(confidence, ones, weights)
        figures["success_rate"] = ratio(y, ones, weights)
        records += [
            (each.name, method, turn, len(rows), name, *estimate.interval())
            for name, estimate in figures.items()
        ]
    columns = ["setting", "method", "turn", "n", "metric", "estimate", "low", "high"]
    return pd.DataFrame(records, columns=columns)


def _kept(confidence: pd.Series, share: float) -> np.ndarray:
    """How much of each episode is among that share of the most confident. Ties share alike."""
    first = confidence.rank(method="first", ascending=False) <= np.ceil(share * len(confidence))
    return first.groupby(confidence).transform("mean").to_numpy()
