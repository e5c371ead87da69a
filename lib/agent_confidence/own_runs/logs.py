"""Which runs are used, and what must be said of how they were read."""

from collections.abc import Sequence
from pathlib import Path

from agent_confidence.digest import digest
from agent_confidence.errors import InputError
from agent_confidence.transcript import Transcript

Paths = str | Path | Sequence[str | Path]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(p).expanduser() for p in ([paths] if isinstance(paths, str | Path) else paths)]


def sampled(runs: list[Transcript], count: int | None) -> list[Transcript]:
    """A seeded sample, by whole tasks and blind to the labels. A larger one holds a smaller."""
    if count is not None and count < 1:
        raise InputError(f"sample must be 1 or more, not {count}")
    ranked = sorted(runs, key=lambda run: (digest("sample", run.task), run.id))
    chosen = {run.id for run in ranked[:count]}
    return [run for run in runs if run.id in chosen]


def reader_note(model: str) -> str:
    return (
        f"{model} read these transcripts in the agent's place. The hidden states and token "
        "probabilities are that reader's, not the agent's."
    )


def cut_note(cut: int, runs: int) -> str:
    return f"{cut:,} of {runs:,} runs were too long for the reader, and were cut to fit."
