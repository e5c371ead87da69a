"""The page of episodes: of logs that a probe scores, of a `fit`, or of a sweep's setting."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from agent_confidence.episode import Episode, Record
from agent_confidence.errors import InputError
from agent_confidence.importers import read_runs
from agent_confidence.own_runs.logs import Paths, as_paths, sampled
from agent_confidence.own_runs.scoring import read_for
from agent_confidence.params import Setting
from agent_confidence.probing.saved import PREFERRED, SavedProbe
from agent_confidence.probing.splits import GROUPED
from agent_confidence.report.inputs import method_label
from agent_confidence.report.viewer import Page, ShownEpisode, ShownTurn
from agent_confidence.stages.probes import read_predictions, read_study
from agent_confidence.stages.run import PROBES, Run, SettingRecord
from agent_confidence.store.files import read_record

FITTED_RUNS = "fitted_runs.json"
_OUT_OF_FOLD = "Each confidence is {}'s, out of fold: its probe was not fitted on that episode."
_TWO_PROBES = "The confidence at each turn is from the live probe, which sees only the run so far."


class FittedRuns(Record):
    """`fitted_runs.json`: the runs of a `fit`, with Fusion's out-of-fold confidence."""

    notes: list[str]
    episodes: list[ShownEpisode]


def view(
    runs: Paths,
    probe: SavedProbe | str | Path | None = None,
    method: str | None = None,
    labels: str | Path | None = None,
    log_format: str | None = None,
    sample: int | None = None,
) -> Page:
    """Logs, scored by `probe`; or without one, the folder of a `fit` or of a sweep's setting."""
    paths = as_paths(runs)
    title = ", ".join(path.resolve().name for path in paths[:3]) + ", ..." * (len(paths) > 3)
    if probe is None:
        if labels or log_format or sample:
            raise InputError("labels, a format and a sample apply to logs, which need a probe")
        return _folder_page(title, paths, method)
    saved = probe if isinstance(probe, SavedProbe) else SavedProbe.load(probe, method)
    transcripts = sampled(read_runs(paths, labels, log_format), sample)
    notes = [f"Each confidence is {method_label(saved.record.method)}'s.", _TWO_PROBES]
    episodes = [
        _shown(
            each.episode,
            saved.confidence(each.episode, each.states),
            saved.by_turn(each.episode, each.states) if saved.live else [],
            each.cut,
        )
        for each in read_for(saved, transcripts, notes)
    ]
    return Page(title, episodes, notes)


def shown(
    episodes: Iterable[Episode],
    predictions: pd.DataFrame,
    prefixes: pd.DataFrame,
    method: str | None,
    cut: Collection[str] = (),
) -> list[ShownEpisode]:
    """With a method's out-of-fold confidences, on the grouped split where there is one."""
    own = predictions[predictions["method"] == method]
    grouped = own[own["split"] == GROUPED.name]
    overall = (grouped if len(grouped) else own).set_index("episode")["confidence"].to_dict()
    turns = {}
    if len(prefixes):
        live = prefixes[prefixes["method"] == method]
        turns = live.groupby("episode")["confidence"].agg(list).to_dict()
    return [_shown(e, overall.get(e.id), turns.get(e.id, []), e.id in cut) for e in episodes]


def _folder_page(title: str, paths: list[Path], method: str | None) -> Page:
    folder = paths[0].resolve() if len(paths) == 1 else None
    if folder and (folder / "setting.json").is_file():
        return _setting_page(title, folder, method)
    if not (folder and (folder / FITTED_RUNS).is_file()):
        raise InputError(
            f"{title}: give logs with a probe (--probe), or else the one folder of a `fit` or of "
            "a sweep's setting"
        )
    if method not in (None, "fusion"):
        raise InputError(f"a `fit` keeps Fusion's confidences: for {method}, view the logs")
    fitted = read_record(folder / FITTED_RUNS, FittedRuns)
    notes = [_OUT_OF_FOLD.format("Fusion"), _TWO_PROBES, *fitted.notes]
    return Page(title, fitted.episodes, notes)


def _setting_page(title: str, folder: Path, method: str | None) -> Page:
    parameters = read_record(folder / "setting.json", SettingRecord).parameters
    run = Run(Setting.model_validate(parameters | {"name": folder.name}), folder.parent)
    if not all(run.store().has(entry.key) for entry in run.index().entries):
        raise InputError(f"{folder} has only shards: run 01_rollouts to rebuild their episodes")
    predictions = read_predictions(run) if run.is_done(PROBES) else pd.DataFrame({"method": []})
    methods = list(predictions["method"].unique())
    if method and method not in methods:
        raise InputError(f"{folder} has no predictions of {method}, only {', '.join(methods)}")
    if not (method := method or next((m for m in [*PREFERRED, *methods] if m in methods), None)):
        return Page(title, [_shown(episode, None, [], False) for episode in run.episodes()])
    episodes = shown(run.episodes(), predictions, read_study(run, "prefixes"), method)
    return Page(title, episodes, [_OUT_OF_FOLD.format(method_label(method)), _TWO_PROBES])


def _shown(
    episode: Episode, confidence: float | None, by_turn: Sequence[float], cut: bool
) -> ShownEpisode:
    turns = [
        ShownTurn(
            reply=turn.reply,
            observation=turn.observation,
            error=turn.error,
            confidence=by_turn[index] if by_turn else turn.confidence,
        )
        for index, turn in enumerate(episode.turns)
    ]
    endings = {"stopped": "stopped early", "harness_fault": "harness fault"}
    return ShownEpisode(
        id=episode.id,
        task=episode.task,
        statement=episode.statement,
        success=None if episode.reward is None else episode.success,
        confidence=confidence,
        turns=turns,
        note="cut to fit" if cut else endings.get(episode.ending, ""),
    )
