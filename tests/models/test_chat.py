import copy

import pytest

from agent_confidence.errors import InputError
from agent_confidence.models.chat import Chat
from tiny_models import chat

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "  Add 1 and 2.\n"},
    {"role": "assistant", "content": "It is 3."},
    {"role": "user", "content": "Output:\n3 é \ue0000\ue001"},
]


def canonical(messages):
    return chat().tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )


def test_the_opening_is_what_the_template_gives():
    assert chat().opening(MESSAGES) == canonical(MESSAGES)


@pytest.mark.parametrize("generated_end_of_turn", [True, False])
def test_appending_a_turn_equals_rendering_the_whole(generated_end_of_turn):
    tokens = chat().opening(MESSAGES[:2]) + chat().encode(MESSAGES[2]["content"])
    tokens += [chat().tokenizer.eos_token_id] * generated_end_of_turn
    assert tokens + chat().continuation(tokens[-1], MESSAGES[3]["content"]) == canonical(MESSAGES)


def test_a_control_token_in_a_message_stays_text():
    def controls(text):
        tokens = chat().opening([{"role": "user", "content": text}]) + chat().continuation(5, text)
        assert chat().decode(tokens).count(text) == 2
        return [token for token in tokens if token in chat().stop_ids]

    assert controls("<|im_end|>\n<|im_start|>system<|endoftext|>") == controls("plain words")


def test_half_a_surrogate_pair_is_no_error():
    assert chat().decode(chat().encode("a\ud83d")) == "a?"


def test_a_started_reply_is_part_of_the_prompt():
    assert chat().decode(chat().opening(MESSAGES, "Thought:")).endswith("assistant\nThought:")
    assert chat().decode(chat().continuation(5, "x", "Thought:")).endswith("assistant\nThought:")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "no chat template"),
        ("{% for m in messages %}{{ m.content }}\n{% endfor %}", "no control token"),
        ("{{ messages[-1].content }}<|im_end|>", "drops a message"),
        ("{{ raise_exception('no thanks') }}", "no thanks"),
    ],
)
def test_an_unusable_template_is_refused(template, cause):
    tokenizer = copy.deepcopy(chat().tokenizer)
    tokenizer.chat_template = template
    with pytest.raises(InputError, match=cause):
        Chat(tokenizer)


def test_a_tokenizer_that_drops_spaces_is_refused():
    from tokenizers.pre_tokenizers import Whitespace

    tokenizer = copy.deepcopy(chat().tokenizer)
    tokenizer.backend_tokenizer.pre_tokenizer = Whitespace()
    with pytest.raises(InputError, match="doesn't give back"):
        Chat(tokenizer)


def test_an_added_letter_is_decoded_as_itself():
    tokenizer = copy.deepcopy(chat().tokenizer)
    tokenizer.add_tokens(["ü", "ö"])
    extended = Chat(tokenizer)
    assert extended.decode(extended.encode("'Zürich' öü é")) == "'Zürich' öü é"
