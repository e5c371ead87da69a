"""The ways to deal a population into folds, and a method's out-of-fold confidence on each.

A population has a row an episode: `episode`, `task`, `group`, `success`, and each split's fold.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from agent_confidence.evaluation import make_folds, make_probe, out_of_fold, why_not_estimable
from agent_confidence.evaluation.probe import INNER_FOLDS
from agent_confidence.features import Method

COLUMNS = ["episode", "task", "split", "fold", "method", "success", "confidence"]


class Split(NamedTuple):
    name: str
    fold: str
    """The population's column with the outer fold."""
    together: str
    """Its column whose values stay in one fold, outer and inner."""

    def groups(self, population: pd.DataFrame) -> pd.Series | None:
        values = population[self.together]
        return None if self == STRATIFIED and values.is_unique else values

    def applies(self, population: pd.DataFrame) -> bool:
        return self.fold in population and bool(population[self.fold].notna().any())


STRATIFIED = Split("stratified", "fold", "task")
GROUPED = Split("grouped", "grouped_fold", "group")
DATABASE = Split("database", "database_fold", "database")
SPLITS = (STRATIFIED, GROUPED, DATABASE)


def deal(population: pd.DataFrame, split: Split, seed: int = 0) -> str | None:
    """Add the split's folds to the population, or else give the reason why there can be none."""
    population[split.fold] = None
    success, groups = population["success"], split.groups(population)
    if reason := why_not_estimable(success, groups):
        return reason
    folds = make_folds(success, groups, seed)
    if not all(can_train(population[folds != fold], split) for fold in np.unique(folds)):
        return "its groups are too uneven: one fold leaves too little to train on"
    population[split.fold] = folds
    return None


def can_train(rows: pd.DataFrame, split: Split) -> bool:
    outcomes = rows["success"].value_counts()
    enough = min(outcomes.max(), rows[split.together].nunique()) >= INNER_FOLDS
    return len(outcomes) == 2 and enough


def predict(method: Method, table: pd.DataFrame, population: pd.DataFrame) -> pd.DataFrame:
    """A method's rows of `predictions.csv`, on every split that the population has."""
    X, probe = table.loc[population["episode"]].to_numpy(), make_probe(method, list(table.columns))
    frames = []
    for split in filter(lambda split: split.applies(population), SPLITS):
        folds = population[split.fold].astype(int)
        confidence = out_of_fold(probe, X, population["success"], folds, split.groups(population))
        rows = population.assign(split=split.name, fold=folds, method=method.name)
        frames.append(rows.assign(confidence=confidence.round(7))[COLUMNS])
    return pd.concat(frames)
