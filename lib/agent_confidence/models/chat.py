"""Chat as exact tokens: a conversation only ever grows, and text in it stays text."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Self

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from agent_confidence.errors import InputError
from agent_confidence.params import Setting

Message = Mapping[str, str]

_ROUND_TRIP = "def f(x):\n    return  x + 1\n\n\tSELECT 'é';"
# The template is rendered around numbered slots, so that its control tokens can be told apart
# from look-alikes in the messages.
_SLOT = re.compile("\ue000([0-9]+)\ue001")
_FIXED_DATE = "{% macro strftime_now(format) %}01 Jan 2025{% endmacro %}"


class Chat:
    """A model's tokenizer and chat template. Safe to use from many threads."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, fixed_date: bool = False) -> None:
        """With `fixed_date`, a template that writes the date writes the same one every day."""
        self.tokenizer = tokenizer
        self._plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._plain.encode_special_tokens = True
        self._plain.no_truncation()
        self._plain.no_padding()
        added = self._plain.get_added_tokens_decoder()
        self._control = {token.content: i for i, token in added.items() if token.special}
        # A byte-level decoder takes an added "ü", as deepseek-coder has, for a single byte.
        self._misdecoded = {
            i: token.content for i, token in added.items() if "\ufffd" in self._plain.decode([i])
        }
        longest_first = sorted(self._control, key=lambda text: -len(text))
        self._control_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        self.stop_ids = frozenset(self._control.values())
        """Generating any control token ends the turn."""

        name = tokenizer.name_or_path
        if self.decode(self.encode(_ROUND_TRIP)) != _ROUND_TRIP:
            raise InputError(f"{name}: its tokenizer doesn't give back the code that it is given")
        if not tokenizer.chat_template:
            raise InputError(f"{name}: it has no chat template; use an instruction-tuned model")
        self._template = (_FIXED_DATE if fixed_date else "") + tokenizer.get_chat_template()
        self._after_reply = self._render(["user", "assistant", "user"]).partition(_slot(1))[2]
        end_of_turn = self._control_pattern.search(self._after_reply)
        if end_of_turn is None or not self._control:
            raise InputError(f"{name}: its chat template ends a reply with no control token")
        self.end_of_turn = self._control[end_of_turn[0]]
        """The control token with which the template closes a reply."""
        self._after_end_of_turn = self._after_reply[end_of_turn.end() :]

    @classmethod
    def load(cls, setting: Setting, fixed_date: bool = False) -> Self:
        # The generic class reads tokenizer.json as it is. A model's own class may rebuild it:
        # LlamaTokenizer would drop deepseek-coder's spaces and newlines.
        return cls(
            PreTrainedTokenizerFast.from_pretrained(
                setting.model, revision=setting.revision or "main"
            ),
            fixed_date,
        )

    def encode(self, text: str) -> list[int]:
        """Tokens of plain text: a literal `<|im_end|>` in it is not the control token."""
        text = text.encode(errors="replace").decode()  # A lone surrogate has no tokens.
        return self._plain.encode(text, add_special_tokens=False).ids

    def decode(self, token_ids: Sequence[int], control: bool = False) -> str:
        runs = groupby(token_ids, key=self._misdecoded.__contains__)
        return "".join(
            "".join(map(self._misdecoded.__getitem__, run))
            if is_misdecoded
            else self._plain.decode(list(run), skip_special_tokens=not control)
            for is_misdecoded, run in runs
        )

    def opening(self, messages: Sequence[Message], reply_start: str = "") -> list[int]:
        """The prompt for the first reply."""
        template = self._render([message["role"] for message in messages])
        return self._fill(template, [message["content"] for message in messages], reply_start)

    def continuation(self, last_token: int, message: str, reply_start: str = "") -> list[int]:
        """What to append to a reply that ends in `last_token`, to answer it and get the next."""
        closed = last_token == self.end_of_turn
        template = self._after_end_of_turn if closed else self._after_reply
        return self._fill(template, ["", "", message], reply_start)

    def _render(self, roles: Sequence[str]) -> str:
        slots = [{"role": role, "content": _slot(i)} for i, role in enumerate(roles)]
        try:
            text = self.tokenizer.apply_chat_template(
                slots, chat_template=self._template, tokenize=False, add_generation_prompt=True
            )
        except TemplateError as error:
            raise InputError(f"{self.tokenizer.name_or_path}: chat template: {error}") from error
        if len(set(_SLOT.findall(str(text)))) != len(roles):
            raise InputError(f"{self.tokenizer.name_or_path}: its chat template drops a message")
        return str(text)

    def _fill(self, template: str, contents: Sequence[str], reply_start: str) -> list[int]:
        texts = [*contents, reply_start]
        token_ids = []
        for piece in self._control_pattern.split(template + _slot(len(contents))):
            if piece in self._control:
                token_ids.append(self._control[piece])
            else:
                token_ids += self.encode(_SLOT.sub(lambda slot: texts[int(slot[1])], piece))
        return token_ids


def _slot(index: int) -> str:
    return f"\ue000{index}\ue001"
