"""A saved probe's confidence in runs, labelled or not."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_confidence.digest import digest
from agent_confidence.errors import InputError
from agent_confidence.importers import read_runs
from agent_confidence.own_runs.logs import Paths, as_paths, cut_note, reader_note, sampled
from agent_confidence.probing.saved import Origin, SavedProbe
from agent_confidence.reading import LAYOUT_VERSION, Reader, ReaderParams, Reading
from agent_confidence.transcript import Transcript


def score(
    runs: Paths,
    probe: SavedProbe | str | Path,
    method: str | None = None,
    log_format: str | None = None,
    sample: int | None = None,
    by_turn: bool = False,
) -> Iterator[dict[str, Any]]:
    """An `id` and a `confidence` for each run, in order. `by_turn` adds the live probe's."""
    saved = probe if isinstance(probe, SavedProbe) else SavedProbe.load(probe, method)
    if by_turn:
        saved.require_live()
    transcripts = sampled(read_runs(as_paths(runs), log_format=log_format), sample)
    for each in read_for(saved, transcripts, []):
        turns = {"by_turn": saved.by_turn(each.episode, each.states)} if by_turn else {}
        confidence = saved.confidence(each.episode, each.states)
        yield {"id": each.episode.id, "confidence": confidence, **turns}


def read_for(
    probe: SavedProbe, transcripts: list[Transcript], notes: list[str]
) -> Iterator[Reading]:
    """Read runs as the probe's own were read. Each caveat is a warning, and is added to `notes`."""

    def say(note: str) -> None:
        notes.append(note)
        warnings.warn(note, stacklevel=3)

    origin, fitted_on = probe.record.origin, set(probe.record.tasks)
    reader = Reader(_reader_params(origin))
    say(reader_note(origin.model))
    cut = seen = 0
    for each in reader.read(transcripts):
        cut, seen = cut + each.cut, seen + (digest(each.episode.statement) in fitted_on)
        yield each
    if cut:
        say(cut_note(cut, len(transcripts)))
    if seen:
        say(
            f"{seen:,} of {len(transcripts):,} runs begin like one that the probe was fitted on. "
            "If those are the same tasks, their confidences look better than new tasks' will."
        )
    if origin.reader is None:
        say(
            "This probe was fitted on a sweep's own episodes, and is not calibrated for these runs."
        )


def _reader_params(origin: Origin) -> ReaderParams:
    if origin.reader is None:
        return ReaderParams(
            model=origin.model, revision=origin.revision, layers=origin.layer_shares
        )
    values = dict(origin.reader)
    if (layout := values.pop("layout")) != LAYOUT_VERSION:
        raise InputError(
            f"this probe read its runs by layout {layout}, and this release knows "
            f"{LAYOUT_VERSION}: upgrade agent-confidence"
        )
    return ReaderParams(**values)
