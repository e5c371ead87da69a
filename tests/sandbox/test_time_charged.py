"""A busy machine's delay is not charged to the agent."""

from types import SimpleNamespace

import pytest

from agent_confidence.envs.sandbox.inside.processes import Usage


@pytest.mark.parametrize(
    ("working", "cpu_seconds", "charged"),
    [
        pytest.param(False, 0, 6, id="asleep"),
        pytest.param(True, 6, 6, id="a-core-to-itself"),
        pytest.param(True, 12, 6, id="two-cores"),
        pytest.param(True, 2, 2, id="a-third-of-a-core"),
        pytest.param(True, 0, 1, id="starved"),
    ],
)
def test_the_charge_for_six_seconds(working, cpu_seconds, charged):
    earlier = SimpleNamespace(time=100, cpu_seconds=5, working=working)
    now = SimpleNamespace(time=106, cpu_seconds=5 + cpu_seconds, working=working)
    assert Usage.seconds_since(now, earlier) == charged
