"""Each run's measures on disk, a safetensors file each, named by all that they depend on."""

import hashlib
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from agent_confidence.digest import digest
from agent_confidence.errors import SetupError
from agent_confidence.reading.layout import LAYOUT_VERSION, LaidOut
from agent_confidence.reading.measures import Measures
from agent_confidence.store.files import atomically

CACHE_VERSION = 1


class DiskCache:
    def __init__(self, root: Path, revision: str, dtype: str, layers: tuple[int, ...]) -> None:
        reader = digest(revision, dtype, layers, LAYOUT_VERSION)
        self._root, self._folder = root, root / f"v{CACHE_VERSION}" / reader

    def get(self, run: LaidOut) -> Measures | None:
        """None where the entry is missing or damaged."""
        path = self._path(run)
        try:
            arrays = load(path.read_bytes())
            checksum = arrays.pop("checksum").tobytes()
            measures = Measures(**arrays)
        except (OSError, SafetensorError, KeyError, TypeError):
            return None
        return measures if checksum == _checksum(path, measures) else None

    def put(self, run: LaidOut, measures: Measures) -> None:
        path = self._path(run)
        checksum = np.frombuffer(_checksum(path, measures), dtype=np.uint8)
        try:
            with atomically(path) as partial:
                partial.write_bytes(save({**measures.arrays(), "checksum": checksum}))
        except OSError as error:
            raise SetupError(
                f"can't keep states in {self._root} ({error.strerror}). Make room there, or "
                "choose another folder: AGENT_CONFIDENCE_CACHE sets the default one."
            ) from error

    def _path(self, run: LaidOut) -> Path:
        windows = [
            (window.token_ids, [turn.boundaries.positions() for turn in window.turns])
            for window in run.windows
        ]
        return self._folder / f"{digest(windows)}.safetensors"


def _checksum(path: Path, measures: Measures) -> bytes:
    checksum = hashlib.sha256(path.name.encode())
    for array in measures.arrays().values():
        checksum.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return checksum.digest()
