"""A params file whose whole pipeline runs in seconds: a real but tiny model in the real sandbox.

The model has random weights and never writes code, so the tasks decide the labels: every other
one is already solved by its setup code.
"""

import json

import yaml

from tiny_models import chat, random_model


def save_model(folder, family="llama", **changes):
    random_model(family, len(chat().tokenizer), **changes).save_pretrained(folder)
    chat().tokenizer.save_pretrained(folder)
    return folder


def write_tasks(path, count=24, **changes):
    tasks = {
        f"t{n}": {
            "id": f"t{n}",
            "query": f"Return {n}.",
            "gold": f"def f():\n    return {n}",
            "tests": [f"assert f() == {n}"],
            "test_setup_code": f"f = lambda: {n}" if n % 2 else "",
        }
        for n in range(count)
    }
    for id, change in changes.items():
        tasks[id] |= change
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks.values()))


def write_params(folder, model, settings=({},), cluster=None, **defaults):
    if not (folder / "tasks.jsonl").exists():
        write_tasks(folder / "tasks.jsonl")
    (folder / "prompt.yaml").write_text("system: Write Python.\n")
    base = {"name": "toy", "model": str(model), "env": "python", "tasks": "tasks.jsonl"}
    base |= {"prompt": "prompt.yaml", "max_turns": 2, "max_new_tokens": 6, "verify_episodes": 3}
    base |= {"methods": ["logprob", "htc", "ltd", "arp"], "studies": [], "ask_self_report": False}
    content = {"defaults": base | defaults, "settings": list(settings), "cluster": cluster}
    (folder / "params.yaml").write_text(yaml.safe_dump(content))
    return folder / "params.yaml"


def written(folder, pattern="**/*"):
    """When each file was last written."""
    return {p: p.stat().st_mtime_ns for p in folder.glob(pattern) if p.is_file()}
