import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.special import expit

from agent_confidence.errors import InputError
from agent_confidence.evaluation import make_probe
from agent_confidence.features import METHODS, feature_table, prefix_table
from agent_confidence.probing.export import export
from agent_confidence.probing.live import fit_live, stop_after_turn, stop_on_confidence
from agent_confidence.probing.saved import Origin, SavedProbe
from synthetic import dealt, make_population, make_states

PAIRS = make_population(120, signal=3)
POPULATION = dealt([episode.success for episode, _ in PAIRS], group=np.arange(120) // 3)
ORIGIN = Origin(model="m", revision="r", dtype="float32", layer_shares=[0.5, 1], layers=(1, 2))


@pytest.fixture(scope="module", params=["arp", "fusion"])
def exported(request, tmp_path_factory):
    method, folder = METHODS[request.param], tmp_path_factory.mktemp("export")
    live = fit_live(method, prefix_table(method, PAIRS), POPULATION)
    export(folder, method, feature_table(method, PAIRS), POPULATION, ORIGIN, [], live)
    return method, live, folder


def test_a_saved_probe_gives_what_the_fitted_one_did(exported):
    method, live, folder = exported
    saved, table = SavedProbe.load(folder), feature_table(method, PAIRS)
    fitted = make_probe(method, list(table))
    fitted.fit(table.values, POPULATION["success"], POPULATION["group"])
    expected = fitted.predict_proba(table.values)[:, 1]
    np.testing.assert_allclose([saved.confidence(*pair) for pair in PAIRS], expected, atol=1e-6)
    tested = live.predictions.query("fold == 0")
    for id, rows in tested.groupby("episode"):
        np.testing.assert_allclose(saved.by_turn(*PAIRS[int(id)]), rows["confidence"], atol=1e-6)

    tensors = load_file(folder / "probes" / method.name / "probe.safetensors")
    if method.name == "arp":
        logits = (table.values - tensors["whole/all/mean"]) @ tensors["whole/all/weights"]
        np.testing.assert_allclose(expit(logits + tensors["whole/bias"]), expected, atol=1e-6)
    else:
        assert "live/sureness/weights" in tensors


def test_thresholds_come_from_one_unseen_episode_of_each_group(exported):
    method, live, folder = exported
    unseen = POPULATION[POPULATION["grouped_fold"] < 2]
    held_out = SavedProbe.load(folder).record.held_out
    assert len(held_out.success) == unseen["group"].nunique()
    flipped = POPULATION.copy()
    flipped.loc[unseen.index, "success"] = 1 - unseen["success"]
    again = fit_live(method, prefix_table(method, PAIRS), flipped)
    assert (again.held_out.lowest, again.held_out.last) == (held_out.lowest, held_out.last)
    assert again.held_out.success == [1 - label for label in held_out.success]


def test_wrong_probes_are_refused(exported, tmp_path):
    method, _, folder = exported
    saved, (episode, states) = SavedProbe.load(folder), PAIRS[0]
    for other in (make_states(episode, width=9), replace(states, layers=(2, 4))):
        with pytest.raises(InputError, match="other layers or .* features"):
            saved.confidence(episode, other)
    with pytest.raises(InputError, match=f"no htc probe, only {method.name}"):
        SavedProbe.load(folder, "htc")
    with pytest.raises(InputError, match="whole episodes alone"):
        replace(saved, live=None).stop_threshold()
    record = json.loads((folder / "probes" / method.name / "probe.json").read_text())
    (tmp_path / "probe.safetensors").write_bytes(b"cut short")
    for version, problem in ((1, "damaged"), (2, "format version 2")):
        (tmp_path / "probe.json").write_text(json.dumps(record | {"format_version": version}))
        with pytest.raises(InputError, match=problem):
            SavedProbe.load(tmp_path)


def test_savings_by_a_worked_example():
    columns = ["episode", "group", "fold", "success", "turn", "tokens", "confidence", "calibration"]
    rows = [(f"c{n}", f"c{n}", 1, 1, 1, 5, 0.0, 0.3 + n / 100) for n in range(9)]
    rows += [("a", "a", 0, 0, n + 1, 10**n, c, 0.9) for n, c in enumerate([0.5, 0.2, 0.9, 0.1])]
    rows += [("b", "b", 0, 1, n + 1, 7, c, 0.0) for n, c in enumerate([0.3, 0.8])]
    rows = pd.DataFrame(rows, columns=columns)
    figures = ["stopped", "tokens", "saved"]
    outcomes = stop_on_confidence(rows)[figures]  # Fold 1 gives fold 0 the threshold 0.3.
    assert outcomes.loc[["a", "b", "c0"]].values.tolist() == [
        [1, 1111, 1100],
        [0, 14, 0],
        [0, 5, 0],
    ]
    assert stop_after_turn(rows, 2).loc[["a", "b"], figures].values.tolist() == [
        [1, 1111, 1100],
        [0, 14, 0],
    ]
