"""A fitted probe on disk: `probe.json`, and its weights in `probe.safetensors`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load, save
from scipy.special import expit

from agent_confidence.digest import digest
from agent_confidence.episode import Episode, Record, States
from agent_confidence.errors import InputError
from agent_confidence.evaluation import Probe, Stack, accept_threshold, stop_threshold
from agent_confidence.evaluation.projection import Array
from agent_confidence.evaluation.stack import part_columns
from agent_confidence.features import METHODS
from agent_confidence.features.prefix import prefixes
from agent_confidence.store.files import atomically, read_record, write_record

PREFERRED = ("fusion", "arp")
"""The method meant by a folder that holds the probes of several."""
TOOL_CALLS_WARNING = (
    "This probe was fitted on tool calls that were rewritten as plain text. A model that generates "
    "them shows a monitor other states, for which the thresholds promise nothing. They do hold "
    "for `score --by-turn`."
)


class Origin(Record):
    """What a probe belongs to."""

    model: str
    revision: str
    """The model's commit, or a hash of its folder's files."""
    dtype: str
    layer_shares: list[float]
    layers: tuple[int, ...]
    prompt: dict[str, Any] | None = None
    """Our agent's prompt, whose actions are fenced blocks; None for another agent's runs."""
    reply_start: str = ""
    reader: dict[str, Any] | None = None
    """For another agent's runs: how the model read them."""
    tool_calls: bool = False
    """Whether those runs had any."""


class HeldOut(Record):
    """What the live probe made of episodes that it was not fitted on, one for each group."""

    success: list[int]
    lowest: list[float]
    last: list[float]


class ProbeRecord(Record):
    """`probe.json`"""

    method: str
    origin: Origin
    features: str
    """A hash of the features' names."""
    parts: list[str]
    weights: str
    """The SHA-256 of `probe.safetensors`."""
    tasks: list[str]
    """A hash of each task's statement that it was fitted on."""
    held_out: HeldOut | None
    """None where there is no live probe."""


class Linear(NamedTuple):
    """Log-odds = bias + the sum, over the parts, of (x - mean) @ weights."""

    means: list[Array]
    weights: list[Array]
    bias: float

    @classmethod
    def of(cls, fitted: Probe | Stack) -> Self:
        if isinstance(fitted, Probe):
            return cls([fitted.mean_], [fitted.weights_], fitted.bias_)
        ridges = fitted.ridges_.values()
        if any(ridge.tfidf for ridge in ridges):
            raise InputError("a stack with the part `words` can't be saved: make it a control")
        return cls([r.mean for r in ridges], [r.weights[0] for r in ridges], fitted.bias_)

    def confidence(self, values: Array) -> float:
        centred = values - np.concatenate(self.means)
        return float(expit(centred @ np.concatenate(self.weights) + self.bias))


@dataclass(frozen=True)
class SavedProbe:
    record: ProbeRecord
    whole: Linear
    """Fitted on all the whole episodes."""
    live: Linear | None
    """Fitted on the beginnings of some episodes. The others set its thresholds."""

    @classmethod
    def load(cls, path: str | Path, method: str | None = None) -> Self:
        """From a probe's folder, or from a setting's or `fit`'s, by default its `fusion`."""
        folder = _find(Path(path).expanduser(), method)
        record = read_record(folder / "probe.json", ProbeRecord)
        if method not in (None, record.method):
            raise InputError(f"{folder} holds the method {record.method}, not {method}")
        if record.method not in METHODS:
            raise InputError(
                f"{folder}: load its method {record.method!r} with `load_method` first"
            )
        content = (folder / "probe.safetensors").read_bytes()
        if hashlib.sha256(content).hexdigest() != record.weights:
            raise InputError(f"{folder}: probe.safetensors is damaged, or another probe's")
        tensors = load(content)

        def linear(name: str) -> Linear:
            means, weights = (
                [tensors[f"{name}/{part}/{kind}"] for part in record.parts]
                for kind in ("mean", "weights")
            )
            return Linear(means, weights, float(tensors[f"{name}/bias"][0]))

        return cls(record, linear("whole"), linear("live") if record.held_out else None)

    def require_model(self, name: str, revision: str) -> None:
        origin = self.record.origin
        if revision != origin.revision:
            raise InputError(
                f"this probe belongs to {origin.model} at revision {origin.revision}, and the "
                f"model is {name} at {revision}. Load that revision, or fit a probe for this one."
            )

    def require_live(self) -> tuple[Linear, HeldOut]:
        if self.live is None or self.record.held_out is None:
            raise InputError(
                f"this {self.record.method} probe was fitted on whole episodes alone. A monitor "
                "needs arp or fusion, with `live` among the `studies`, and enough groups of tasks."
            )
        return self.live, self.record.held_out

    def confidence(self, episode: Episode, states: States) -> float:
        """That a finished episode succeeded."""
        return self.whole.confidence(self._features(episode, states))

    def live_confidence(self, so_far: Episode, states: States) -> float:
        """That an episode under way, as `features.prefix` gives it, will succeed."""
        return self.require_live()[0].confidence(self._features(so_far, states))

    def by_turn(self, episode: Episode, states: States) -> list[float]:
        """What a monitor would have said at each turn of a finished episode."""
        return [self.live_confidence(*beginning) for beginning in prefixes(episode, states)]

    def stop_threshold(self, recall: float = 0.9) -> float:
        """Stop a run once the live confidence is below this; see `evaluation.stop_threshold`."""
        _, held_out = self.require_live()
        return stop_threshold(held_out.success, held_out.lowest, recall)

    def accept_threshold(self, risk: float = 0.1, certainty: float = 0.95) -> float:
        """Accept a run whose last live confidence is above this, or raise `NotEstimable`."""
        _, held_out = self.require_live()
        return accept_threshold(held_out.success, held_out.last, risk, certainty)

    def _features(self, episode: Episode, states: States) -> Array:
        names, values = METHODS[self.record.method].extract(episode, states)
        if states.layers != self.record.origin.layers or _hash(names) != self.record.features:
            raise InputError(
                f"episode {episode.id} has other layers or {self.record.method} features than "
                f"this probe of {self.record.origin.model} was fitted on"
            )
        return values.astype(np.float64)


def save_probe(
    folder: Path,
    method: str,
    origin: Origin,
    names: Sequence[str],
    tasks: Sequence[str],
    whole: Probe | Stack,
    live: tuple[Probe | Stack, HeldOut] | None,
) -> list[Path]:
    """`tasks` are the hashes of the statements. Gives the files written."""
    parts = [part for part, _ in part_columns(names)] if isinstance(whole, Stack) else ["all"]
    tensors = {}
    for name, fitted in {"whole": whole, **({"live": live[0]} if live else {})}.items():
        linear = Linear.of(fitted)
        tensors[f"{name}/bias"] = np.array([linear.bias])
        for part, mean, weights in zip(parts, linear.means, linear.weights, strict=True):
            tensors |= {f"{name}/{part}/mean": mean, f"{name}/{part}/weights": weights}
    content = save({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()})
    record = ProbeRecord(
        method=method,
        origin=origin,
        features=_hash(tuple(names)),
        parts=parts,
        weights=hashlib.sha256(content).hexdigest(),
        tasks=sorted(set(tasks)),
        held_out=live[1] if live else None,
    )
    with atomically(folder) as partial:
        write_record(partial / "probe.json", record, indent=None)
        (partial / "probe.safetensors").write_bytes(content)
    return [folder / "probe.json", folder / "probe.safetensors"]


@cache
def _hash(names: tuple[str, ...]) -> str:
    return digest(names)


def _find(path: Path, method: str | None) -> Path:
    methods = [method] if method else PREFERRED
    places = [path, *(parent / name for parent in (path, path / "probes") for name in methods)]
    if found := next((place for place in places if (place / "probe.json").is_file()), None):
        return found
    others = sorted(file.parent.name for file in path.glob("probes/*/probe.json"))
    raise InputError(
        f"{path} holds no {' or '.join(methods)} probe"
        + (f", only {', '.join(others)}" if others else ": name the folder of `fit` or a setting")
    )
