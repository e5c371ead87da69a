"""The stages over real HTTP, with a stand-in server that runs the same model."""

import psutil

from agent_confidence.stages import replay, rollouts
from agent_confidence.stages.run import open_run
from completion_server import write_executable
from toy_sweep import write_params


def test_a_started_server_is_gone_before_replay_gives_the_states(tmp_path, toy_model):
    vllm = {"executable": str(write_executable(tmp_path))}
    params = write_params(tmp_path, toy_model, engine="vllm", vllm=vllm, n_tasks=4)
    before = set(psutil.Process().children(recursive=True))
    run = open_run(params, out=tmp_path / "out")
    episodes = list(rollouts.collect(run))
    assert set(psutil.Process().children(recursive=True)) <= before
    assert [episode.success for episode in episodes] == [int(e.task[1:]) % 2 for e in episodes]
    assert [(c.states, c.problem) for c in replay.recover_states(run)] == [("replay", None)] * 4
    assert run.record().libraries["vllm"] == "stand-in"
