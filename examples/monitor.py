"""The monitor in a plain `generate` loop: python examples/monitor.py [PROBE] [TASKS]"""

import re
import sys
from contextlib import closing

from transformers import AutoModelForCausalLM, AutoTokenizer

from agent_confidence.envs import make_environment
from agent_confidence.envs.base import parse_submit
from agent_confidence.monitor import Monitor, SavedProbe
from agent_confidence.params import EnvParams
from agent_confidence.rollout.prompt import Prompt

probe = SavedProbe.load(sys.argv[1] if sys.argv[1:] else "outputs/reference/360m-python")
count, origin = int(sys.argv[2]) if sys.argv[2:] else 3, probe.record.origin
model = AutoModelForCausalLM.from_pretrained(
    origin.model, revision=origin.revision, dtype="float32"
)
tokenizer = AutoTokenizer.from_pretrained(origin.model, revision=origin.revision)
prompt, stop_below = Prompt.model_validate(origin.prompt), probe.stop_threshold(recall=0.9)

monitor = Monitor(model, tokenizer, probe)
with make_environment(EnvParams(env="python", tasks="starter")) as sandboxed:
    for task in sandboxed.tasks()[:count]:
        messages = prompt.messages(sandboxed.statement(task))
        monitor.reset()
        with closing(sandboxed.start(task)) as session:
            for turn in range(1, 5):
                inputs = tokenizer.apply_chat_template(
                    messages, add_generation_prompt=True, return_tensors="pt"
                )
                output = model.generate(**inputs, max_new_tokens=192, do_sample=False)
                [confidence] = monitor.update(output)
                print(f"{task.id}, turn {turn}: confidence {confidence:.3f}")

                reply = tokenizer.decode(output[0, len(inputs[0]) :], skip_special_tokens=True)
                block = re.search(r"```\w*\n(.*?)```", reply, re.DOTALL)
                if not block or parse_submit(block[1]) or confidence < stop_below:
                    break
                answer = prompt.show(session.step(block[1]).text, 300)
                messages += [{"role": "assistant", "content": reply[: block.end()]}]
                messages += [{"role": "user", "content": answer}]
            stopped = confidence < stop_below
            print(f"{task.id}: {'stopped early' if stopped else f'reward {session.score():g}'}")
