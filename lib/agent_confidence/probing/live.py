"""Probes for the beginnings of episodes, and what stopping on their confidence would save.

Each probe is fitted on three of the five grouped folds, so that the other two can set a threshold
and test it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from agent_confidence.digest import digest
from agent_confidence.evaluation import Probe, Stack, make_probe, stop_threshold
from agent_confidence.evaluation.folds import OUTER_FOLDS
from agent_confidence.features import Method
from agent_confidence.probing.saved import HeldOut
from agent_confidence.probing.splits import GROUPED, can_train

COLUMNS = ["method", "episode", "group", "fold", "success", "turn", "tokens"]
COLUMNS += ["confidence", "calibration"]


@dataclass(frozen=True)
class LiveFit:
    predictions: pd.DataFrame
    """A row a turn. `confidence` is from the probe that its fold tests, and `calibration` from the
    one whose threshold it sets: the probe that the fold before tests."""
    probe: Probe | Stack
    """The one that is saved: fitted on all but the first two folds."""
    held_out: HeldOut


def fit_live(method: Method, table: pd.DataFrame, population: pd.DataFrame) -> LiveFit | None:
    """From a `prefix_table`. None where three folds are too little to fit on."""
    if not GROUPED.applies(population):
        return None
    folds = population[GROUPED.fold]
    pairs = [(fold, (fold + 1) % OUTER_FOLDS) for fold in range(OUTER_FOLDS)]
    if not all(can_train(population[~folds.isin(pair)], GROUPED) for pair in pairs):
        return None
    labelled = population.assign(fold=folds.astype(int), method=method.name)
    rows = table.index.to_frame(index=False).merge(labelled, how="left", on="episode")
    X, probes = table.to_numpy(), []
    for tested, calibrating in pairs:
        train = ~rows["fold"].isin([tested, calibrating]).to_numpy()
        probe = make_probe(method, list(table.columns))
        probes.append(probe.fit(X[train], rows["success"][train], rows["group"][train]))
        for column, fold in (("confidence", tested), ("calibration", calibrating)):
            if (own := (rows["fold"] == fold).to_numpy()).any():
                rows.loc[own, column] = probe.predict_proba(X[own])[:, 1]

    unseen = rows[rows["fold"].isin(pairs[0])]
    episodes = per_episode(
        unseen, unseen["confidence"].where(unseen["fold"] == 0, unseen["calibration"])
    )
    held_out = one_for_each_group(episodes)[list(HeldOut.model_fields)].to_dict("list")
    return LiveFit(rows[COLUMNS].round(7), probes[0], HeldOut.model_validate(held_out))


def per_episode(rows: pd.DataFrame, confidence: pd.Series) -> pd.DataFrame:
    """Each episode's group, fold and label, and its `lowest` and `last` confidence."""
    kept = {name: (name, "first") for name in ("group", "fold", "success")}
    by_episode = rows.assign(value=confidence).groupby("episode", sort=False)
    return by_episode.agg(**kept, lowest=("value", "min"), last=("value", "last"))


def one_for_each_group(episodes: pd.DataFrame) -> pd.DataFrame:
    """Relatives succeed and fail together, and a guarantee needs independent episodes."""
    order = np.argsort([digest("representative", id) for id in episodes.index])
    return episodes.iloc[order].drop_duplicates("group")


def stop_on_confidence(rows: pd.DataFrame, recall: float = 0.9) -> pd.DataFrame:
    """What the stop rule does to each episode, with a threshold that other episodes chose.

    `rows` are one method's `LiveFit.predictions`.
    """
    calibration = one_for_each_group(per_episode(rows, rows["calibration"]))
    thresholds = {}
    for fold in range(OUTER_FOLDS):
        own = calibration[calibration["fold"] == (fold + 1) % OUTER_FOLDS]
        thresholds[fold] = stop_threshold(own["success"], own["lowest"], recall)
    return _outcomes(rows, rows["confidence"] < rows["fold"].map(thresholds))


def stop_after_turn(rows: pd.DataFrame, turn: int) -> pd.DataFrame:
    """The same for stopping every run that has not ended with this turn."""
    turns = rows.groupby("episode")["turn"].transform("max")
    return _outcomes(rows, (rows["turn"] == turn) & (turns > turn))


def _outcomes(rows: pd.DataFrame, stops: pd.Series) -> pd.DataFrame:
    """For each episode: whether it is `stopped`, its `tokens`, and those `saved`."""
    earlier_stops = stops.groupby(rows["episode"]).cumsum() - stops
    turns = rows.assign(stopped=stops, saved=rows["tokens"] * (earlier_stops > 0))
    how = {"group": "first", "success": "first", "stopped": "any", "tokens": "sum", "saved": "sum"}
    return turns.groupby("episode", sort=False).agg(how)
