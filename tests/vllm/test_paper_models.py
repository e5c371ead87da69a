"""The paper's nine settings, and tokenizers of the shapes that its models have."""

import json
from itertools import product
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from agent_confidence.models.chat import Chat
from agent_confidence.params import Setting, Sweep
from agent_confidence.user_files import read_yaml

# As deepseek-coder's: the BOS is in the template, roles are plain text, and a newline stands on
# each side of the end of a turn.
HEADINGS = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ {'system': '%s', 'user': '### Instruction:\n%s\n', "
    "'assistant': '### Response:\n%s\n<|EOT|>\n'}[m.role] | format(m.content) }}"
    "{% endfor %}{{ '### Response:\n' if add_generation_prompt }}"
)
# As Qwen2.5's: no BOS, and a system message of its own where there is none.
CHATML = (
    "{{ '<|im_start|>system\nHi.<|im_end|>\n' if messages[0].role != 'system' }}"
    "{% for m in messages %}{{ '<|im_start|>%s\n%s<|im_end|>\n' | format(m.role, m.content) }}"
    "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


@pytest.fixture(params=["deepseek", "qwen"])
def shaped_chat(request, tmp_path):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if request.param == "deepseek":
        tokenizer.add_special_tokens(["<begin>"])
        tokenizer.add_tokens(["<|EOT|>"])  # Special only by being the config's EOS.
        config = {"tokenizer_class": "LlamaTokenizerFast", "chat_template": HEADINGS}
        config |= {"bos_token": "<begin>", "add_bos_token": True, "eos_token": "<|EOT|>"}
    else:
        tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
        config = {"tokenizer_class": "Qwen2Tokenizer", "chat_template": CHATML}
        config |= {"bos_token": None, "eos_token": "<|im_end|>"}
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    return Chat.load(Setting(model=str(tmp_path), env="sql"))


@pytest.mark.parametrize("model_ends_its_turn", [False, True])
def test_appended_turns_equal_the_whole_template(shaped_chat, model_ends_its_turn):
    chat = shaped_chat
    roles = ["system", "user", "assistant", "user"]
    texts = ["Be brief.", "Count  the\n\trows.", "```sql\nSELECT  1\n```", "Output:\n    1"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    whole = chat.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    token_ids = chat.opening(messages[:2]) + chat.encode(texts[2])
    if model_ends_its_turn:
        token_ids += whole[
            len(token_ids) : whole.index(chat.tokenizer.eos_token_id, len(token_ids))
        ]
        token_ids.append(chat.tokenizer.eos_token_id)
    assert token_ids + chat.continuation(token_ids[-1], texts[3]) == whole


def test_the_end_of_turn_token_stops_a_reply_but_is_text_in_a_message(shaped_chat):
    end, chat = shaped_chat.tokenizer.eos_token, shaped_chat
    assert chat.tokenizer.eos_token_id in chat.stop_ids
    assert chat.stop_ids.isdisjoint(chat.encode(end))
    assert chat.decode(chat.encode(end)) == end


def test_the_params_hold_the_nine_settings_with_every_switch_off():
    given = read_yaml(Path(__file__).parents[2] / "params" / "paper.yaml")
    sweep = Sweep(settings=[given["defaults"] | own for own in given["settings"]])
    names = [
        "Qwen/Qwen2.5-Coder-7B-Instruct",
        "Qwen/Qwen2.5-Coder-14B-Instruct-AWQ",
        "deepseek-ai/deepseek-coder-6.7b-instruct",
    ]
    assert [(s.model, s.env) for s in sweep.settings] == [
        *product(names, ["bash", "sql", "python"])
    ]
    for s in sweep.settings:
        assert (s.engine, s.max_turns, s.temperature, s.n_tasks) == ("vllm", 10, 0, None)
        assert not (s.show_schema or s.end_on_repeat or s.no_action_submits or s.reply_start)
