"""Live progress in the terminal, read from the files that the stages write."""

import json
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from tqdm import tqdm

from agent_confidence.stages.run import Run
from agent_confidence.store.files import remove

_POLL_SECONDS = 0.25
_SECONDS_BETWEEN_LOG_LINES = 30


@dataclass
class _Line:
    title: str
    unit: str | None
    since: float
    printed: float = 0.0


class Display:
    """A line for each setting at work: redrawn on a terminal, repeated now and then in a log."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._lines: dict[str, _Line] = {}
        self._bars: dict[str, tqdm] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        for run in self._runs:
            remove(run.folder / "progress")
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()
        for bar in self._bars.values():
            bar.close()

    def say(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    def _watch(self) -> None:
        while not self._stop.wait(_POLL_SECONDS):
            for number, run in enumerate(self._runs, start=1):
                with suppress(FileNotFoundError):  # Finished since it was listed.
                    self._update(run, f"[{number}/{len(self._runs)}] {run.setting.name}")

    def _update(self, run: Run, title: str) -> None:
        folder, name = run.folder / "progress", run.setting.name
        for notice in folder.glob("*.txt"):
            self.say(f"{title}: {notice.read_text(encoding='utf-8')}")
            notice.unlink()
        parts = [json.loads(path.read_bytes()) for path in folder.glob("[0-9]*.json")]
        if (folder / "stage").exists():
            title += " " + (folder / "stage").read_text()
        elif not parts:
            if name in self._bars:
                self._bars.pop(name).close()
            return
        unit, now = parts[0]["unit"] if parts else None, time.monotonic()
        line = self._lines.get(name)
        if line is None or (line.title, line.unit) != (title, unit):
            quiet = line is not None and line.title == title and unit is None
            line = self._lines[name] = _Line(title, unit, now, now if quiet else -float("inf"))
        text = _describe(line, [part for part in parts if part["unit"] == unit], now)
        if sys.stderr.isatty():
            if name not in self._bars:
                self._bars[name] = tqdm(bar_format="{desc}", leave=False, dynamic_ncols=True)
            self._bars[name].set_description_str(text)
        elif now - line.printed >= _SECONDS_BETWEEN_LOG_LINES:
            line.printed = now
            self.say(text)


def _describe(line: _Line, parts: list[dict], now: float) -> str:
    elapsed = now - line.since
    if not parts:
        return f"{line.title} ({tqdm.format_interval(elapsed)})"
    total, done, at, at_start = (
        sum(p[k] for p in parts) for k in ("total", "done", "at", "at_start")
    )
    # A batch of episodes starts together, so the first few to end say little about the rate.
    has_settled = at - at_start >= max(1, min(64, (total - at_start) / 5))
    left = tqdm.format_interval(elapsed * (total - at) / (at - at_start)) if has_settled else "?"
    return f"{line.title}: {done}/{total} {line.unit}, {at / total:.0%}, {left} left"
