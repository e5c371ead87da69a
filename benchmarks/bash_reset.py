"""A Bash reset and one action: from a manifest, against running a setup script in each new box."""

import shlex
import statistics
from contextlib import closing

from agent_confidence.envs.bash import BashEnvironment, BashTask
from agent_confidence.envs.sandbox import Entry, open_sandbox
from agent_confidence.params import EnvParams
from harness import report, timed

REPEATS = 30
FOLDERS = [f"/data/folder{number}" for number in range(12)]
# About the size of InterCode's largest tree.
FILES = [Entry(path=f"{d}/{n}.txt", text=f"line {n}\n") for d in FOLDERS for n in range(3)]
ACTION = "find /data -name '*.txt' | xargs cat | wc -l"
SCRIPT = "\n".join(
    [f"mkdir -p {folder}" for folder in FOLDERS]
    + [f"printf %s {shlex.quote(file.text or '')} >{file.path}" for file in FILES]
)


def main() -> None:
    params = EnvParams(env="bash", tasks="none")
    task = BashTask(id="0", query="Count the lines.", gold=ACTION, files=FILES)
    with BashEnvironment(params) as env, open_sandbox(params.sandbox, params.limits) as sandbox:

        def from_manifest() -> str:
            with closing(env.start(task)) as session:
                return session.step(ACTION).text

        def from_script() -> str:
            with sandbox.box() as box:
                box.run(["bash", "-c", SCRIPT])
                box.snapshot()
                return box.run(["bash", "-c", ACTION]).text

        pairs = [(timed(from_manifest), timed(from_script)) for _ in range(REPEATS)]
    assert {output for pair in pairs for _, output in pair} == {f"{len(FILES)}\n"}
    ours, naive = (statistics.median(t for t, _ in runs) for runs in zip(*pairs, strict=True))
    report("bash_reset_and_action", ours, naive, baseline="a setup script in each new box")


if __name__ == "__main__":
    main()
