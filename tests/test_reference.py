"""What is committed in outputs/reference, checked with no model, sandbox or benchmark data."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from agent_confidence import workspace
from agent_confidence.probing.splits import SPLITS
from agent_confidence.stages import probes, results
from agent_confidence.stages.audit import read_population
from agent_confidence.stages.features import stored_features
from agent_confidence.stages.run import open_run, open_runs
from agent_confidence.store.shards import read_shards

REFERENCE = workspace.REFERENCE
RUNS = open_runs("cpu", REFERENCE)
FINISHED = results.finished(RUNS)
each_setting = pytest.mark.parametrize("run", FINISHED, ids=lambda run: run.setting.name)


def test_the_results_are_those_of_the_finished_settings():
    assert FINISHED and results.is_current(RUNS)


@each_setting
def test_the_table_is_what_the_predictions_give(run):
    table = pd.read_csv(REFERENCE / "results/table.csv").set_index(["setting", "split", "method"])
    table = table.sort_index()
    predictions = probes.read_predictions(run)
    assert table.loc[run.setting.name, "auroc"].count() * table.loc[
        run.setting.name, "n"
    ].max() == len(predictions)
    for (split, method), rows in predictions.groupby(["split", "method"]):
        y, confidence = rows["success"], rows["confidence"]
        gaps = (confidence - y).groupby((confidence * 10).astype(int).clip(upper=9)).sum()
        expected = (
            roc_auc_score(y, confidence),
            brier_score_loss(y, confidence),
            gaps.abs().sum() / len(y),
        )
        found = table.loc[(run.setting.name, split, method), ["auroc", "brier", "ece"]]
        assert tuple(found) == pytest.approx(expected)


@each_setting
@pytest.mark.parametrize("method", ["logprob", "htc", "ltd", "arp"])
def test_a_folds_predictions_are_what_the_features_give(run, method):
    rows = probes.read_predictions(run).query("method == @method and split == 'stratified'")
    if rows.empty:
        pytest.skip("this setting is not estimable")
    rows = rows[rows["fold"] == 0]
    values = stored_features(run, method).loc[rows["episode"]].to_numpy()
    refitted = probes.fold_probe(run, method).predict_proba(values)[:, 1]
    np.testing.assert_allclose(refitted, rows["confidence"], atol=0.01)


def test_a_refit_needs_only_what_is_committed(tmp_path):
    run = open_run("cpu", "360m-bash", tmp_path)
    local = shutil.ignore_patterns("rollouts", "local")
    shutil.copytree(REFERENCE / run.setting.name, run.folder, ignore=local)
    committed, refitted = probes.read_predictions(run), probes.predict(run, refit=True)
    pd.testing.assert_frame_equal(refitted, committed, atol=0.01)


@each_setting
def test_no_fold_parts_a_group(run):
    population = read_population(run)
    for split in (split for split in SPLITS if split.applies(population)):
        assert population.groupby(split.together)[split.fold].nunique().max() == 1


@each_setting
def test_the_shards_hold_each_episode_once_with_the_label_that_was_used(run):
    archived = [(each.id, each.reward) for each in read_shards(run.store().folder / "shards")]
    assert sorted(archived) == sorted((e.episode, e.reward) for e in run.index().entries)
    used = probes.read_predictions(run)[["episode", "success"]].itertuples(index=False, name=None)
    assert set(used) <= {(id, int(reward == 1)) for id, reward in archived}


def test_it_is_small_and_holds_no_whole_episode():
    listed = subprocess.run(["git", "ls-files"], cwd=REFERENCE, capture_output=True, text=True)
    if listed.returncode:
        pytest.skip("this is not a git checkout")
    names = listed.stdout.splitlines()
    assert 0 < sum((REFERENCE / name).stat().st_size for name in names) < 50e6
    assert not [name for name in names if "/episodes/" in name or name.endswith(".ipynb")]
