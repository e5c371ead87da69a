"""One setting's episodes, a JSON file each, and their states, a Zarr array each.

No two writers share a file or a chunk, so any number of processes can fill one store.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from agent_confidence.digest import digest
from agent_confidence.episode import Boundary, Episode, States
from agent_confidence.errors import InputError
from agent_confidence.store.files import (
    FORMAT_VERSION,
    atomically,
    check_version,
    read_record,
    write_record,
    write_text,
)

SLOTS = [*(boundary.name.lower() for boundary in Boundary), "action_mean"]


def episode_key(task_digest: str, sample: int) -> str:
    """An episode's name on disk. A task's id may be any text, and an edited task is another."""
    return f"{task_digest}-{sample}"


@dataclass(frozen=True)
class StatesHeader:
    layers: tuple[int, ...]
    replay_gaps: tuple[float, float] | None
    """The mean and largest difference of the replayed log-probabilities; None if captured live."""


@dataclass(frozen=True)
class RolloutStore:
    folder: Path

    def episode_path(self, key: str) -> Path:
        return self.folder / "episodes" / f"{key}.json"

    def states_path(self, key: str) -> Path:
        return self.folder / "states.zarr" / key

    def add(self, episode: Episode, states: States | None = None) -> None:
        """The episode's file comes last: until it is there, the episode hasn't happened."""
        if states is not None:
            self.write_states(episode, states)
        write_record(self.episode_path(_key(episode)), episode, indent=None)

    def has(self, key: str) -> bool:
        return self.episode_path(key).exists()

    def episode(self, key: str) -> Episode:
        return read_record(self.episode_path(key), Episode)

    def write_states(
        self, episode: Episode, states: States, replay_gaps: tuple[float, float] | None = None
    ) -> None:
        path = self.states_path(_key(episode))
        if not (group := path.parent / "zarr.json").exists():
            # Zarr's own way to make a group fails when two writers try at once.
            write_text(group, '{"zarr_format": 3, "node_type": "group"}')
        data = np.concatenate([states.residuals, states.action_means[:, None]], axis=1)
        attributes: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "episode": episode.id,
            "tokens": digest(episode.token_ids),
            "slots": SLOTS,
            "layers": states.layers,
            "drift": states.drift.tolist(),
            "replay_gaps": replay_gaps,
        }
        with atomically(path) as partial:
            zarr.create_array(
                partial,
                data=data,
                chunks=data.shape,
                fill_value=np.nan,
                compressors=Crc32cCodec(),  # States hardly compress, but may rot.
                chunk_key_encoding={"name": "default", "separator": "."},
                dimension_names=("turn", "slot", "layer", "width"),
                attributes=attributes,
            )

    def states_header(self, episode: Episode) -> StatesHeader | None:
        """None unless there are states of exactly these tokens."""
        if (array := self._open(episode)) is None:
            return None
        gaps = array.attrs["replay_gaps"]
        return StatesHeader(tuple(array.attrs["layers"]), gaps and tuple(gaps))

    def states(self, episode: Episode) -> States:
        if (array := self._open(episode)) is None:
            raise FileNotFoundError(f"episode {episode.id} has no states: run 02_replay")
        try:
            data = array[:]
        except ValueError as error:
            path = self.states_path(_key(episode))
            raise InputError(f"{path} is damaged: delete it and run again") from error
        drift = np.array(array.attrs["drift"], dtype=np.float32)
        return States(tuple(array.attrs["layers"]), data[:, :-1], data[:, -1], drift)

    def _open(self, episode: Episode) -> Any:
        path = self.states_path(_key(episode))
        if not (path / "zarr.json").exists():
            return None
        array = zarr.open_array(path, mode="r", zarr_format=3)
        check_version(path, array.attrs)
        return array if array.attrs["tokens"] == digest(episode.token_ids) else None


def _key(episode: Episode) -> str:
    return episode_key(episode.task_digest, episode.sample)
