"""A stage's progress, as a bar and as a small file that the sweep reads, from any machine."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm.auto import tqdm

from agent_confidence.digest import digest
from agent_confidence.store.files import write_text

BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
_SECONDS_BETWEEN_WRITES = 0.5


class Progress:
    def __init__(self, path: Path, unit: str, total: int, done: int) -> None:
        self._path, self._unit, self._total = path, unit, total
        self._done, self._at_start, self._under_way = done, done, 0.0
        self._written = -_SECONDS_BETWEEN_WRITES
        self._lock = threading.Lock()
        self.bar = tqdm(total=total, initial=done, desc=unit, bar_format=BAR, smoothing=0)

    def advance(self, done: int = 1, under_way: float = 0.0) -> None:
        """Count finished items, and shares of unfinished ones, which steady the time left."""
        with self._lock:
            self._done += done
            self._under_way += under_way
            position = min(self._total, self._done + self._under_way)
            self.bar.set_postfix_str(f"{self._done}/{self._total}", refresh=False)
            self.bar.update(position - self.bar.n)
            if time.monotonic() - self._written >= _SECONDS_BETWEEN_WRITES:
                self._written = time.monotonic()
                counts = {"total": self._total, "done": self._done, "at_start": self._at_start}
                write_text(self._path, json.dumps({"unit": self._unit, "at": position, **counts}))


@contextmanager
def progress(
    folder: Path, unit: str, total: int, done: int = 0, part: int = 1
) -> Iterator[Progress]:
    path = folder / "progress" / f"{part}.json"
    meter = Progress(path, unit, total, done)
    try:
        meter.advance(0)
        yield meter
    finally:
        meter.bar.close()
        path.unlink(missing_ok=True)


def notify(folder: Path, message: str) -> None:
    """Tell the user something now, in the notebook and through the sweep."""
    print(message)
    write_text(folder / "progress" / f"{digest(message)}.txt", message)
