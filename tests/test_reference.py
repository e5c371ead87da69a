"""What is committed in outputs/reference, checked with no model, sandbox or benchmark data."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from agent_confidence import workspace
from agent_confidence.stages import probes, results
from agent_confidence.stages.run import Run, open_runs
from agent_confidence.store.shards import read_shards

REFERENCE = workspace.ROOT / "outputs/reference"
RUNS = open_runs("cpu", REFERENCE)
FINISHED = results.finished(RUNS)
each_setting = pytest.mark.parametrize("run", FINISHED, ids=lambda run: run.setting.name)


def test_the_results_are_those_of_the_finished_settings():
    assert FINISHED and results.is_current(RUNS)


@each_setting
def test_the_table_is_what_the_predictions_give(run):
    table = pd.read_csv(REFERENCE / "results/table.csv").set_index(["setting", "split", "method"])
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
def test_the_predictions_are_what_the_features_give(run, tmp_path):
    shutil.copytree(
        run.folder, tmp_path / run.setting.name, ignore=shutil.ignore_patterns("rollouts")
    )
    committed, refitted = (
        probes.read_predictions(run),
        probes.predict(Run(run.setting, tmp_path), refit=True),
    )
    pd.testing.assert_frame_equal(
        *(rows.drop(columns="confidence") for rows in (committed, refitted))
    )
    np.testing.assert_allclose(refitted["confidence"], committed["confidence"], atol=0.01)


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
