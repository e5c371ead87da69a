"""The notebooks that make the episodes and their states."""

import gc
import weakref

import pytest

from agent_confidence import workspace
from agent_confidence.models import local
from running_notebooks import run_cells
from toy_sweep import write_params, write_tasks

NOTEBOOKS = workspace.ROOT / "notebooks"


@pytest.fixture
def loaded_models(monkeypatch):
    """A weak reference to each model that an engine loads. None may load beside an earlier one."""
    models, open_decoder = [], local.open_decoder

    def open_alone(setting):
        assert all(model() is None for model in models)
        decoder = open_decoder(setting)
        models.append(weakref.ref(decoder.model.get_input_embeddings()))
        return decoder

    monkeypatch.setattr(local, "open_decoder", open_alone)
    gc.disable()  # A model must be freed at once, and not whenever the collector next runs.
    yield models
    gc.enable()


def test_the_notebooks_loop_is_the_librarys(toy_model, tmp_path, loaded_models, capsys):
    write_tasks(tmp_path / "tasks.jsonl", count=4)
    params = write_params(tmp_path, toy_model, temperature=1.0, verify_episodes=0)
    where = {"params": params, "out": tmp_path / "out"}

    shown = run_cells(NOTEBOOKS / "01_rollouts.ipynb", **where)
    stored = shown["stored"]
    assert shown["reward"] == stored.reward
    assert [(turn.reply, turn.observation) for turn in shown["turns"]] == [
        (turn.reply, turn.observation) for turn in stored.turns
    ]
    assert "succeeded in 2 of 4 scored episodes" in capsys.readouterr().out
    assert [model() for model in loaded_models] == [None, None]

    run_cells(NOTEBOOKS / "01_rollouts.ipynb", demonstrate=False, **where)
    run_cells(NOTEBOOKS / "01_rollouts.ipynb", shard="5/5", **where)
    assert len(loaded_models) == 2

    run_cells(NOTEBOOKS / "02_replay.ipynb", **where)
    assert "Of 4 episodes, 0 were replayed and 0 are left out" in capsys.readouterr().out


def test_steering_along_the_probes_direction_raises_its_confidence():
    path = NOTEBOOKS / "explore/steering.ipynb"
    shorter = {"max_turns=5": "max_turns=1", "verify_episodes=1": "verify_episodes=0"}
    shown = run_cells(path, shorter, n_tasks=2, n_random=0)
    assert shown["held_out_kinds"].isdisjoint(shown["training"].episodes.group)
    assert set(shown["runs"]["along"].episodes.group) <= shown["held_out_kinds"]
    confidence = shown["confidence"]
    assert confidence["against"] < confidence["none"] < confidence["along"]
