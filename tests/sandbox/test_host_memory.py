from itertools import count

import pytest

from agent_confidence.envs.sandbox import open_sandbox
from agent_confidence.errors import HarnessFault
from agent_confidence.params import Limits

KILLS_ITSELF = ["bash", "-c", "kill -9 $$"]


def test_a_kill_is_a_harness_fault_only_if_the_kernel_has_killed_for_memory(monkeypatch):
    with open_sandbox("bubblewrap", Limits()) as sandbox:
        with sandbox.box() as box:
            assert box.run(KILLS_ITSELF).status == 137
        monkeypatch.setattr(sandbox, "host_memory_kills", count().__next__)
        with sandbox.box() as box:
            assert box.run(["false"]).status == 1
            with pytest.raises(HarnessFault, match="out of memory"):
                box.run(KILLS_ITSELF)
