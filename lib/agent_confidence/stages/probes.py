"""Stage 5: one out-of-fold confidence for each episode and method."""

import pandas as pd

from agent_confidence.evaluation import Probe, cross_validate
from agent_confidence.features import METHODS
from agent_confidence.report.inputs import PAPER_SPLIT
from agent_confidence.report.layout import csv_text
from agent_confidence.stages.audit import fold_groups, read_audit, read_population
from agent_confidence.stages.features import stored_features
from agent_confidence.stages.progress import progress
from agent_confidence.stages.run import PROBES, Run
from agent_confidence.store.files import write_text

COLUMNS = ["episode", "task", "split", "fold", "method", "success", "confidence"]


def predict(run: Run, refit: bool = False) -> pd.DataFrame:
    """Write `predictions.csv` and give its rows: none where the setting is not estimable."""
    if refit or not run.is_done(PROBES):
        run.begin(PROBES)
        methods = [] if read_audit(run).not_estimable else run.setting.methods
        parts = []
        with progress(run.folder, "methods", len(run.setting.methods)) as bar:
            for method in methods:
                parts.append(_out_of_fold(run, method))
                bar.advance()
        table = pd.concat(parts)[COLUMNS] if parts else pd.DataFrame(columns=COLUMNS)
        write_text(run.folder / "predictions.csv", csv_text(table))
        run.finish(PROBES, [run.folder / "predictions.csv"])
    return read_predictions(run)


def read_predictions(run: Run) -> pd.DataFrame:
    return pd.read_csv(
        run.folder / "predictions.csv",
        dtype={"episode": str, "task": str},
        keep_default_na=False,
    )


def fold_probe(run: Run, method: str, fold: int = 0) -> Probe:
    """The probe that predicts one outer fold, fitted again so that it can be looked at."""
    population = read_population(run)
    train = population[population["fold"] != fold]
    features = stored_features(run, method).loc[train["episode"]].to_numpy()
    groups = fold_groups(run, list(train["task"]))
    return Probe(METHODS[method].n_components).fit(features, train["success"], groups)


def _out_of_fold(run: Run, method: str) -> pd.DataFrame:
    population = read_population(run)
    confidence = cross_validate(
        stored_features(run, method).loc[population["episode"]].to_numpy(),
        population["success"],
        population["fold"],
        METHODS[method].n_components,
        fold_groups(run, list(population["task"])),
    )
    return population.assign(split=PAPER_SPLIT, method=method, confidence=confidence)
