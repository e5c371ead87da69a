"""Stage 5: out-of-fold confidences, the probes fitted for use, and the studies of one setting."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from agent_confidence.digest import digest
from agent_confidence.evaluation import Probe
from agent_confidence.features import METHODS, Method, prefix_table
from agent_confidence.probing import splits, studies
from agent_confidence.probing.export import export
from agent_confidence.probing.live import fit_live
from agent_confidence.probing.saved import Origin
from agent_confidence.probing.splits import COLUMNS, GROUPED, STRATIFIED
from agent_confidence.report.layout import csv_text, read_csv
from agent_confidence.stages.audit import read_audit, read_population
from agent_confidence.stages.conditions import read_conditions
from agent_confidence.stages.features import available_methods, stored_features
from agent_confidence.stages.progress import notify, progress
from agent_confidence.stages.replay import has_states, require_states
from agent_confidence.stages.run import PROBES, Run
from agent_confidence.store.files import remove, write_text

Output = tuple[str, pd.DataFrame]
"""The name of a CSV file in the setting's folder, and some of its rows."""
_TABLES = ("predictions", "prefixes", "layers", "learning")


def predict(run: Run, refit: bool = False) -> pd.DataFrame:
    """Write `predictions.csv` and give its rows: none where the setting is not estimable.

    The saved probes and the studies are written too. Without the episodes' states, as in a
    published folder, `refit` fits the methods whose features are there, and keeps all else.
    """
    if is_complete(run) and not refit:
        return read_predictions(run)
    keeps_the_rest = run.is_done(PROBES) and not has_states(run)
    earlier = read_predictions(run) if keeps_the_rest else None
    run.require_earlier(PROBES)
    if not keeps_the_rest and _csv(run, "predictions").exists():
        require_states(run, PROBES)
    methods = [] if read_audit(run).not_estimable else available_methods(run)
    if methods and (absent := [m.name for m in run.methods if m not in methods]):
        fate = "keep their stored predictions" if keeps_the_rest else "are left out"
        notify(run.folder, f"{', '.join(absent)} {fate}: they need 01_rollouts and 02_replay.")
    if not keeps_the_rest:
        run.begin(PROBES)
        for path in [run.folder / "probes", *(_csv(run, name) for name in _TABLES)]:
            remove(path)

    tables: dict[str, list[pd.DataFrame]] = {"predictions": []}
    steps = list(_steps(run, methods))
    with progress(run.folder, "fits", len(steps)) as bar:
        for step in steps:
            for name, rows in step():
                tables.setdefault(name, []).append(rows)
            bar.advance()
    if earlier is not None:
        fitted = dict(zip((method.name for method in methods), tables["predictions"], strict=True))
        tables["predictions"] = [fitted.get(m, r) for m, r in earlier.groupby("method", sort=False)]
    for name, parts in tables.items():
        table = pd.concat(parts) if parts else pd.DataFrame(columns=COLUMNS)
        write_text(_csv(run, name), csv_text(table))
    run.finish(PROBES, [*(_csv(run, name) for name in _TABLES), *run.folder.glob("probes/*/*")])
    return read_predictions(run)


def is_complete(run: Run) -> bool:
    """Not if the stage was finished without the states, and they are here now."""
    if not run.is_done(PROBES):
        return False
    wanted = {method.name for method in run.methods}
    predicted = set(read_predictions(run)["method"]) or wanted
    exported = not read_audit(run).not_estimable and any(not m.control for m in run.methods)
    whole = predicted == wanted and (run.folder / "probes").exists() == exported
    return whole or not has_states(run)


def read_predictions(run: Run) -> pd.DataFrame:
    return read_csv(_csv(run, "predictions"))


def read_study(run: Run, name: str) -> pd.DataFrame:
    """`prefixes`, `layers` or `learning`; empty where the setting has no such study."""
    return read_csv(path) if (path := _csv(run, name)).exists() else pd.DataFrame()


def fold_probe(run: Run, method: str, fold: int = 0) -> Probe:
    """The paper's probe that predicts one outer fold, fitted again so that it can be looked at."""
    population = read_population(run)
    train = population[population["fold"] != fold]
    features = stored_features(run, method).loc[train["episode"]].to_numpy()
    probe = Probe(METHODS[method].n_components)
    return probe.fit(features, train["success"], STRATIFIED.groups(train))


def _csv(run: Run, name: str) -> Path:
    return run.folder / f"{name}.csv"


def _steps(run: Run, methods: list[Method]) -> Iterator[Callable[[], Iterator[Output]]]:
    population, wanted = read_population(run), run.setting.studies
    yield from (partial(_out_of_fold, run, population, method) for method in methods)
    if not (methods and has_states(run)):
        return
    usable = [method for method in methods if not method.control]
    yield from (partial(_export, run, population, method) for method in usable)
    if GROUPED.applies(population):
        if "learning" in wanted:
            yield from (partial(_learning, run, population, method) for method in usable)
        if "layers" in wanted:
            yield partial(_layers, run, population)


def _out_of_fold(run: Run, population: pd.DataFrame, method: Method) -> Iterator[Output]:
    yield "predictions", splits.predict(method, stored_features(run, method.name), population)


def _export(run: Run, population: pd.DataFrame, method: Method) -> Iterator[Output]:
    ids, live = population["episode"], None
    if method.live and "live" in run.setting.studies:
        live = fit_live(method, prefix_table(method, run.with_states(ids)), population)
    if live:
        yield "prefixes", live.predictions
    setting, record, (_, states) = run.setting, run.record(), next(run.with_states(ids))
    origin = Origin(
        model=setting.model,
        revision=record.model_revision,
        dtype=record.dtype,
        layer_shares=setting.layers,
        layers=states.layers,
        prompt=read_conditions(run)["prompt"],
        reply_start=setting.reply_start,
    )
    tasks = [digest(episode.statement) for episode in run.episodes(ids)]
    export(run.folder, method, stored_features(run, method.name), population, origin, tasks, live)


def _learning(run: Run, population: pd.DataFrame, method: Method) -> Iterator[Output]:
    yield "learning", studies.learning_curve(method, stored_features(run, method.name), population)


def _layers(run: Run, population: pd.DataFrame) -> Iterator[Output]:
    yield "layers", studies.layer_map(run.with_states(population["episode"]), population)
