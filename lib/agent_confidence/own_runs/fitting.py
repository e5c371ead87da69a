"""Fitting probes on labelled runs, with the evidence of whether they are worth using."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from agent_confidence.digest import digest
from agent_confidence.episode import Episode, States
from agent_confidence.errors import InputError
from agent_confidence.evaluation import NotEstimable, auroc
from agent_confidence.features import BUILT_IN, METHODS, feature_tables, prefix_table
from agent_confidence.importers import read_runs
from agent_confidence.own_runs.logs import Paths, as_paths, cut_note, reader_note, sampled
from agent_confidence.own_runs.viewing import FITTED_RUNS, FittedRuns, shown
from agent_confidence.probing import splits
from agent_confidence.probing.export import export
from agent_confidence.probing.live import fit_live
from agent_confidence.probing.saved import TOOL_CALLS_WARNING, Origin, SavedProbe
from agent_confidence.reading import LAYOUT_VERSION, Reader, ReaderParams
from agent_confidence.report.evidence import Evidence, comparisons, decisions, write_evidence
from agent_confidence.report.evidence.decisions import threshold_notes
from agent_confidence.report.layout import Table, csv_text, paragraphs
from agent_confidence.store.files import remove, write_record, write_text
from agent_confidence.transcript import Transcript
from agent_confidence.user_files import validate

TELLTALE_TURNS = 0.9
"""The AUROC of the turn count alone from which `fit` warns."""
_MARK = ".fit"
"""Says that the folder's probes and tables are an earlier `fit`'s, and may be replaced."""
_WRITTEN = (
    "probes", "evidence", "figures", "predictions.csv", "prefixes.csv", "intervals.csv",
    "report.txt", FITTED_RUNS,
)  # fmt: skip
_LABELS = {"logprob": "Logprob (reader's)", "htc": "HTC (reader's)"}


@dataclass(frozen=True)
class Fit:
    """What `fit` found. It prints as its tables and notes."""

    folder: Path
    evidence: Evidence
    tables: list[Table]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([*(table.text() for table in self.tables), paragraphs(self.notes)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def fit(
    runs: Paths,
    model: str,
    out: str | Path,
    labels: str | Path | None = None,
    log_format: str | None = None,
    sample: int | None = None,
    **reading: Any,
) -> Fit:
    """Cross-validate every method on the labelled runs, and save the probes in `out`.

    `reading` are further fields of `ReaderParams`, such as `revision` and `max_context`.
    """
    params, folder = _reader_params(model, reading), Path(out).expanduser()
    _check_folder(folder)
    found = read_runs(as_paths(runs), labels, log_format)
    labelled = [run for run in found if run.success is not None]
    transcripts = sampled(labelled, sample)
    population = _population(transcripts, unlabelled=len(found) - len(labelled))
    notes = [reader_note(model), *_turn_count_warning(transcripts)]
    if len(labelled) < len(found):
        notes.append(f"{len(found) - len(labelled):,} runs have no label, and were left out.")

    reader, cut = Reader(params), set()

    def pairs() -> Iterator[tuple[Episode, States]]:
        for each in reader.read(transcripts):
            cut.update([each.episode.id] * each.cut)
            yield each.episode, each.states

    methods = [METHODS[name] for name in BUILT_IN if name != "self_report"]
    tables, episodes = feature_tables(methods, pairs()), [episode for episode, _ in pairs()]
    origin = Origin(
        model=params.model,
        revision=str(reader.params.revision),
        dtype=params.dtype,
        layer_shares=params.layers,
        layers=reader.layers,
        reader={"layout": LAYOUT_VERSION, **reader.params.model_dump()},
        tool_calls=any(message.tool_calls for run in transcripts for message in run.messages),
    )
    write_text(folder / _MARK, "")
    for earlier in _WRITTEN:
        remove(folder / earlier)
    tasks, predictions, prefixes = [digest(each.statement) for each in episodes], [], []
    for method in tqdm(methods, desc="fitting", unit="method"):
        predictions.append(splits.predict(method, tables[method.name], population))
        live = fit_live(method, prefix_table(method, pairs()), population) if method.live else None
        prefixes += [live.predictions] if live else []
        if not method.control:
            export(folder, method, tables[method.name], population, origin, tasks, live)

    by_turn = pd.concat(prefixes) if prefixes else pd.DataFrame()
    evidence = Evidence(
        "runs", population, pd.concat(predictions), labels=_LABELS, prefixes=by_turn
    )
    notes += [cut_note(len(cut), len(transcripts)), _verdict(evidence)]
    notes += threshold_notes(SavedProbe.load(folder))
    notes += [TOOL_CALLS_WARNING] * (origin.tool_calls and bool(prefixes))
    return _write(folder, evidence, episodes, cut, notes)


def _reader_params(model: str, reading: dict[str, Any]) -> ReaderParams:
    local = Path(model).expanduser()
    name = str(local.resolve()) if (local / "config.json").is_file() else model
    return validate(ReaderParams, {"model": name, **reading}, "fit")


def _check_folder(folder: Path) -> None:
    taken = [name for name in _WRITTEN if (folder / name).exists()]
    if folder.is_file() or (taken and not (folder / _MARK).exists()):
        what = f"holds {', '.join(taken)} that `fit` did not write" if taken else "is a file"
        raise InputError(f"{folder} {what}: choose another folder for the output")


def _population(transcripts: list[Transcript], unlabelled: int) -> pd.DataFrame:
    population = pd.DataFrame(
        [(run.id, run.task, run.group, int(bool(run.success))) for run in transcripts],
        columns=["episode", "task", "group", "success"],
    )
    if reason := splits.deal(population, splits.GROUPED):
        advice = f" {unlabelled:,} more runs have no label: give them in a CSV of labels."
        raise NotEstimable(f"too few labels to fit a probe: {reason}.{advice * bool(unlabelled)}")
    return population


def _turn_count_warning(transcripts: list[Transcript]) -> list[str]:
    turns = [sum(message.role == "assistant" for message in run.messages) for run in transcripts]
    area = auroc([run.success for run in transcripts], turns)  # type: ignore[arg-type]
    if max(area, 1 - area) < TELLTALE_TURNS:
        return []
    message = (
        f"The number of turns alone nearly gives the label (AUROC {max(area, 1 - area):.2f}). If "
        "these runs were ended on success, every method can read the label from their length, and "
        "a probe will fail on runs that are not."
    )
    warnings.warn(message, stacklevel=3)
    return [message]


def _verdict(evidence: Evidence) -> str:
    areas = {method: found["auroc"] for method, found in evidence.estimates().items()}
    if areas["fusion"].interval().low <= 0.5:
        return "On these runs, Fusion is not shown to be better than guessing."
    control = max(("difficulty", "counts", "tfidf"), key=lambda method: areas[method].value)
    lead, low, high = (areas["fusion"] - areas[control]).interval()
    finding = "also better than" if low > 0 else "not shown to be better than"
    return (
        f"Fusion is better than guessing, and {finding} the best single control, "
        f"{evidence.label(control)}: their AUROCs differ by {lead:+.3f} [{low:+.3f}, {high:+.3f}]."
    )


def _write(
    folder: Path, evidence: Evidence, episodes: list[Episode], cut: set[str], notes: list[str]
) -> Fit:
    write_text(folder / "predictions.csv", csv_text(evidence.predictions))
    if len(evidence.prefixes):
        write_text(folder / "prefixes.csv", csv_text(evidence.prefixes))
    write_evidence([evidence], folder)
    makers = (comparisons.grouped_table, comparisons.added_value_table, decisions.stopping_table)
    tables = [table for make in makers if (table := make([evidence]))]
    result = Fit(folder, evidence, tables, notes)
    write_text(folder / "report.txt", str(result))
    pages = shown(episodes, evidence.predictions, evidence.prefixes, "fusion", cut)
    write_record(folder / FITTED_RUNS, FittedRuns(notes=notes[:1], episodes=pages), indent=None)
    return result
