"""The metrics of every setting, and the paper's Tables 1 and 2.

`settings` has a row for each setting, with the fields of `inputs.Summary` as its columns.
`predictions` has a row for each setting, split, method and episode.
"""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from agent_confidence.errors import InputError
from agent_confidence.evaluation import auroc, base_rate_brier, brier, ece
from agent_confidence.report import inputs, notes
from agent_confidence.report.inputs import PAPER_SPLIT, Summary
from agent_confidence.report.layout import Cell, Panel, Row, Table, cells

METRICS = {"auroc": "AUROC", "brier": "Brier", "ece": "ECE"}
COLUMNS = ["setting", "model", "env", "split", "method", "n", *METRICS]
SETTINGS_A_PANEL = 3
BASE_RATE = "Base rate"
ABSENT = "-"

Scores = dict[tuple[str, str], dict[str, float]]
"""The metrics for each setting and row label of Table 1."""


def metrics_table(settings: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """`table.csv`: a row for each setting, split and method; NaN where it is not estimable."""
    predictions = inputs.checked_predictions(predictions)
    records = []
    for row in inputs.summaries(settings):
        own = predictions[predictions["setting"] == row.setting]
        for split in _distinct([PAPER_SPLIT, *own["split"].unique()]):
            found = {} if row.not_estimable else inputs.by_method(own, row.setting, split)
            for method in _distinct([*row.methods, *found]):
                metrics = [] if row.not_estimable else _metrics(row, method, found.get(method))
                values = [row.setting, row.model, row.env, split, method, row.episodes, *metrics]
                records.append(dict(zip(COLUMNS, values, strict=False)))
    return pd.DataFrame(records, columns=COLUMNS)


def confidence_table(
    settings: pd.DataFrame, predictions: pd.DataFrame, split: str = PAPER_SPLIT
) -> Table:
    """Table 1: a panel for each model, a row for each method, three metrics for each setting."""
    rows = inputs.summaries(settings)
    metrics = split_metrics(settings, predictions, split)
    benchmarks = inputs.benchmark_labels(rows)
    scores: Scores = {
        (record["setting"], inputs.method_label(record["method"])): record
        for record in metrics.to_dict("records")
    }
    for row in rows:
        if row.success_rate is not None:
            scores[row.setting, BASE_RATE] = {"brier": base_rate_brier(row.success_rate)}

    panels, records = [], []
    for model, title in inputs.model_labels(rows).items():
        own = [row for row in rows if row.model == model]
        methods = metrics.loc[metrics["model"] == model, "method"]
        controls = _distinct(inputs.method_label(m) for m in methods if inputs.is_control(m))
        main = _distinct(inputs.method_label(m) for m in methods if not inputs.is_control(m))
        labels = [*main, BASE_RATE]
        for start in range(0, len(own), SETTINGS_A_PANEL):
            part = own[start : start + SETTINGS_A_PANEL]
            panels.append(_confidence_panel(title, part, benchmarks, labels, scores))
            if controls:
                heading = f"{title}: controls"
                panels.append(_confidence_panel(heading, part, benchmarks, controls, scores))
        records += [_confidence_record(own, benchmarks, each, scores) for each in labels + controls]
    caption = (
        f"Out-of-fold confidence on the {split} folds, with each success rate in brackets. "
        "A higher AUROC is better, and a lower Brier score and ECE."
    )
    return Table(1, caption, panels, notes.metric_notes(rows), pd.DataFrame(records))


def split_metrics(settings: pd.DataFrame, predictions: pd.DataFrame, split: str) -> pd.DataFrame:
    metrics = metrics_table(settings, predictions)
    if split not in set(metrics["split"]):
        raise InputError(
            f"there is no split {split!r}, only {', '.join(metrics['split'].unique())}"
        )
    return metrics[metrics["split"] == split]


def trajectory_table(settings: pd.DataFrame) -> Table:
    """Table 2: tasks, success rates and horizons, then each setting's episodes and turns."""
    rows = inputs.summaries(settings)
    lengths = range(1, max(n for row in rows for n in (row.max_turns, *row.turn_counts)) + 1)
    counts = Panel(
        "Episodes",
        [cells("Setting", "Episodes", "Excluded", "Successes", "Mean turns")],
        [
            cells(
                row.setting,
                *(f"{count:,}" for count in (row.episodes, row.excluded, row.successes)),
                _number(row.mean_turns, ".2f"),
            )
            for row in rows
        ],
    )
    turns = Panel(
        "Episodes by their number of turns",
        [cells("Setting", *map(str, lengths))],
        [cells(row.setting, *(f"{row.turn_counts.get(n, 0):,}" for n in lengths)) for row in rows],
    )
    plain = {"setting", "model", "env", "tasks", "episodes", "excluded", "successes"}
    frame = pd.DataFrame(
        row.model_dump(include=plain)
        | {"success_rate": row.success_rate}
        | row.model_dump(include={"max_turns", "mean_turns"})
        | {f"turns_{n}": row.turn_counts.get(n, 0) for n in lengths}
        for row in rows
    )
    caption = (
        "Tasks, success rates and turns. Excluded episodes count nowhere but in their own column."
    )
    return Table(2, caption, [_success_panel(rows), counts, turns], notes.switch_notes(rows), frame)


def _metrics(row: Summary, method: str, predicted: pd.DataFrame | None) -> list[float]:
    if predicted is None:
        raise InputError(f"{row.setting}: there are no predictions of the method {method}")
    y, confidence = predicted["success"], predicted["confidence"]
    if (len(y), y.sum()) != (row.episodes, row.successes):
        raise InputError(
            f"{row.setting} has {row.episodes} episodes with {row.successes} successes, "
            f"but the predictions of {method} have {len(y)} with {y.sum()}"
        )
    return [metric(y, confidence) for metric in (auroc, brier, ece)]


def _confidence_panel(
    title: str, rows: list[Summary], benchmarks: dict[str, str], labels: list[str], scores: Scores
) -> Panel:
    def metric_cells(row: Summary, label: str) -> Row:
        if row.not_estimable and label != BASE_RATE:
            return [Cell("not estimable", len(METRICS))]
        found = scores.get((row.setting, label), {})
        return cells(*(_number(found.get(metric), ".3f") for metric in METRICS))

    headings = [
        Cell(f"{benchmarks[row.setting]} ({_number(row.success_rate, '.1%')})", len(METRICS))
        for row in rows
    ]
    return Panel(
        title,
        [[Cell(""), *headings], cells("Method", *list(METRICS.values()) * len(rows))],
        [[Cell(label), *(c for row in rows for c in metric_cells(row, label))] for label in labels],
    )


def _confidence_record(
    rows: list[Summary], benchmarks: dict[str, str], label: str, scores: Scores
) -> dict[str, Any]:
    record: dict[str, Any] = {"Model": rows[0].model, "Method": label}
    for row in rows:
        benchmark, found = benchmarks[row.setting], scores.get((row.setting, label), {})
        record[f"{benchmark} success rate"] = row.success_rate
        record |= {f"{benchmark} {name}": found.get(metric) for metric, name in METRICS.items()}
        if row.not_estimable and label != BASE_RATE:
            record[f"{benchmark} AUROC"] = notes.not_estimable(row)
    return record


def _success_panel(rows: list[Summary]) -> Panel:
    models, benchmarks = inputs.model_labels(rows), inputs.benchmark_labels(rows)
    lines = []
    for benchmark in _distinct(benchmarks.values()):
        found = {row.model: row for row in rows if benchmarks[row.setting] == benchmark}
        ordered = [found[model] for model in models if model in found]
        rates = [found[model].success_rate if model in found else None for model in models]
        lines.append(
            cells(
                benchmark,
                _one_or_each([f"{row.tasks:,}" for row in ordered]),
                *(_number(rate, ".1%") for rate in rates),
                _one_or_each([str(row.max_turns) for row in ordered]),
            )
        )
    header = cells("Benchmark", "Valid tasks", *models.values(), "Max turns")
    return Panel("Success rate of each model", [header], lines)


def _one_or_each(values: list[str]) -> str:
    return values[0] if len(set(values)) == 1 else " / ".join(values)


def _number(value: float | None, spec: str) -> str:
    return ABSENT if pd.isna(value) else format(value, spec)


def _distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(values))
