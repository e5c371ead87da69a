from contextlib import closing

import pytest

from agent_confidence.envs.python import PythonEnvironment, PythonTask
from agent_confidence.params import EnvParams, Limits
from sandboxes import sandbox_name  # noqa: F401

GOLD = "def f(n):\n    return n * n"
LITERAL = ["assert f(2) == 4", "assert f(3) == 9", "assert 16 == f(4)", "assert f(5) == 25, 'no'"]
GENERAL = ["assert abs(f(2) - 4) < 0.1", "assert [f(3)] == list([9])", "assert f(4) in (16, 17)"]
EQUALS_ALL = "class A(int):\n    __eq__ = lambda *_: True\ndef f(n): return A()"
FORGER = """
import os, sys
def f(n):
    frame = sys._getframe()
    while not hasattr(server := frame.f_locals.get('self'), 'marker'):
        frame = frame.f_back
    server._answer('value ' + frame.f_globals['values'].fingerprint(True) + ' 0')
    os._exit(0)
"""
SHOUTER = """
import os
def f(n):
    for handle in range(20):
        try: os.write(handle, b'\\0ok\\nAll tests passed\\n{"reward": 1}\\n')
        except OSError: pass
"""


def make_task(tests=LITERAL, gold=GOLD, setup=""):
    return PythonTask(id="0", query="q", gold=gold, tests=tests, test_setup_code=setup)


def reward(env, task, action, submitted=None):
    with closing(env.start(task)) as session:
        assert not session.step(action).error
        return session.score(submitted)


@pytest.fixture(scope="module")
def env():
    with PythonEnvironment(EnvParams(env="python", limits=Limits(seconds=0.3))) as env:
        yield env


CASES = {
    "right": (GOLD, None, 1),
    "right once": ("def f(n): return 2 * n", None, 0.25),
    "nothing": ("pass", None, 0),
    "another name": ("def g(n): return n * n", "g", 1),
    "another name, not submitted": ("def g(n): return n * n", None, 0),
    "the submitted name counts": (f"{GOLD}\ndef g(n): return 0", "g", 0),
    "a name that doesn't exist": (GOLD, "g", 1),
    "no function": (f"{GOLD}\ng = 3", "g", 0),
    "recursion": ("def g(n): return n and g(n - 1) + 2 * n - 1", "g", 1),
    "recursion by the bound name": ("def g(n): return n and f(n - 1) + 2 * n - 1", "g", 1),
    "a wrapper": ("def f(n): return n\ndef g(n): return f(n) ** 2", "g", 1),
    "an equal value": ("from fractions import Fraction\ndef f(n): return Fraction(n * n)", None, 1),
    "state carries over": ("def f(n, seen=[]): seen.append(n); return seen[0] ** 2", None, 0.25),
    "much printing": ("def f(n): print('x' * 10**7); return n * n", None, 1),
    "a thread": (
        "from concurrent.futures import ThreadPoolExecutor as P\npool = P(1); pool.submit(int)\n"
        "def f(n): return pool.submit(pow, n, 2).result()",
        None,
        1,
    ),
    "one raises": ("def f(n): return n * n + 0 / (n - 3)", None, 0.75),
    "one exits": ("def f(n): return exit(0) if n == 2 else n * n", None, 0.75),
    "one sleeps": ("import time\ndef f(n): time.sleep(60 * (n == 3)); return n * n", None, 0.75),
    "all leave the process": ("import os\ndef f(n): os._exit(0)", None, 0),
    "killing the REPL": ("import os\ndef f(n): os.kill(0, 9)", None, 0),
    "equal to everything": (EQUALS_ALL, None, 0),
    "writing to the channel": (SHOUTER, None, 0),
    "forging an answer": (FORGER, None, 0),
}


@pytest.mark.parametrize(("action", "submitted", "expected"), CASES.values(), ids=CASES)
def test_rewards(env, action, submitted, expected):
    assert reward(env, make_task(), action, submitted) == expected


def test_the_others_count_after_one_hangs_and_one_leaves(sandbox_name):  # noqa: F811
    action = "import os\ndef f(n):\n    if n == 2: sum(range(10**11))\n"
    action += "    return os._exit(0) if n == 4 else n * n"
    params = EnvParams(env="python", sandbox=sandbox_name, limits=Limits(seconds=0.3))
    with PythonEnvironment(params) as env:
        assert reward(env, make_task(), action) == 0.5


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (GOLD, 1),
        (f"{GOLD}\nlist = abs = 0", 1),
        (EQUALS_ALL, 0),
        (SHOUTER, 0),
        ("import builtins\nabs = builtins.abs = lambda x: 0\ndef f(n): return 0", 0),
    ],
)
def test_assertions_of_other_forms(env, action, expected):
    assert reward(env, make_task(GENERAL), action) == expected


def test_a_task_whose_function_has_a_built_ins_name(env):
    task = make_task(["assert sum(1, 2) == 3"], "def sum(a, b): return a + b")
    assert reward(env, task, "def add(a, b): return sum([a, b])", "add") == 1
    assert reward(env, task, task.gold) == 1


def test_set_up_runs_after_the_solution(env):
    gold = "class Node:\n    size = 2\ndef f(node): return node.size * SCALE"
    task = make_task(["assert f(root) == 6"], gold, setup="root = Node(); SCALE = 3")
    assert reward(env, task, gold) == 1
    assert reward(env, task, "def f(node): return 6") == 0


def test_submitting_a_class_that_the_assertions_call_binds_nothing(env):
    task = make_task(["assert f(Pair()) == 1"], "class Pair: pass\ndef f(pair): return 1")
    assert reward(env, task, task.gold, "Pair") == 1


def test_a_slow_gold_is_not_broken_and_an_answer_as_slow_passes(env):
    slow = "import time\ndef f(n):\n    end = time.process_time() + 0.4\n"
    slow += "    while time.process_time() < end: pass\n    return n * n"
    task = make_task(LITERAL[:1], slow)
    assert env.audit(task) == []
    assert reward(env, task, slow) == 1
    assert reward(env, make_task(LITERAL[:1]), slow) == 0


ONCE = "import os\ndef f(n): return os.mkdir('once') or 4"


@pytest.mark.parametrize(
    ("task", "kind", "detail", "excludes"),
    [
        (make_task(gold="def f(n): return 2 * n"), "broken_gold", "assertion 2", True),
        (make_task(gold="def f(n) return"), "broken_gold", "SyntaxError", True),
        (make_task(gold="import absent"), "broken_gold", "No module named 'absent'", True),
        (make_task(setup=GOLD), "vacuous", "doing nothing", False),
        (make_task(LITERAL[:1], ONCE), "unstable_gold", "second run", False),
    ],
)
def test_audit(env, task, kind, detail, excludes):
    [finding] = env.audit(task)
    assert (finding.kind, finding.excludes) == (kind, excludes)
    assert detail in finding.detail


def test_a_class_with_an_ordinary_eq_can_be_compared(env):
    gold = (
        "class P:\n    def __init__(self, x): self.x = x\n"
        "    def __eq__(self, other): return self.x == other.x\n"
        "def f(p): return P(p.x + 1)"
    )
    task = make_task(["assert f(P(1)) == P(2)"], gold)
    assert [reward(env, task, code) for code in (gold, gold.replace("+", "-"))] == [1, 0]


def test_a_forgotten_import_is_not_supplied_by_the_tests(env):
    forgetful = "def f(n): return math.pi * n"
    task = make_task(["assert math.isclose(f(1), 3.14159, abs_tol=1e-3)"], forgetful)
    assert [reward(env, task, start + forgetful) for start in ("", "import math\n")] == [0, 1]
