"""Hooks that keep, from each forward pass of a generation, what the last position shows."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from agent_confidence.episode import TOP_K, Finish
from agent_confidence.errors import InputError
from agent_confidence.models.engine import Generation, Trace


class Step(NamedTuple):
    """One forward pass, or several joined along a second axis."""

    fed: Tensor  # (batch,)
    residuals: Tensor  # (batch, layers, width)
    drift: Tensor  # (batch,)
    top_ids: Tensor  # (batch, TOP_K)
    top_logprobs: Tensor  # (batch, TOP_K)


class Recording(NamedTuple):
    """One sequence's newly generated tokens, padding included."""

    token_ids: list[int]
    logprobs: list[float]
    top_ids: list[list[int]]
    top_logprobs: list[list[float]]
    trace: Trace

    def first(self, n: int, finish: Finish) -> Generation:
        top = self.top_ids[:n], self.top_logprobs[:n]
        return Generation(self.token_ids[:n], self.logprobs[:n], *top, finish)


class Recorder:
    """It changes nothing in the model, and leaves its tensors on the device until `take`."""

    def __init__(self, model: Any, layers: tuple[int, ...]) -> None:
        self._layers = layers
        self._column: list[Tensor] = []
        self._steps: list[Step] = []
        self._logprobs: list[Tensor] = []
        self._pending = torch.empty(0)  # The log-probabilities of the token not yet seen.
        self._length, self._ends_in_padding = 0, False
        blocks = model.base_model.layers
        self.hooks = ExitStack()
        for hook in (
            blocks[0].register_forward_pre_hook(self._see_embedding),
            *(block.register_forward_hook(self._see_block) for block in blocks),
            model.register_forward_hook(self._see_pass, with_kwargs=True),
        ):
            self.hooks.enter_context(hook)

    def _see_embedding(self, block: Any, inputs: tuple[Tensor, ...]) -> None:
        self._column = []
        self._see_block(block, inputs, inputs[0])

    def _see_block(self, block: Any, inputs: Any, hidden: Tensor) -> None:
        # A view of a long prompt's states would keep them all in memory.
        self._column.append(hidden if hidden.shape[1] == 1 else hidden[:, -1:].clone())

    @torch.no_grad()
    def _see_pass(self, model: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        fed = args[0] if args else kwargs.get("input_ids")
        if fed is None:
            raise InputError("the monitor needs the model to be called with `input_ids`")
        logits = output.logits[:, -1]
        cache = output.cache
        length = fed.shape[1] if cache is None else int(cache.get_seq_length())
        last = fed[:, -1:].to(logits.device, copy=True)
        goes_on = length == self._length + 1 and (cache is None or fed.shape[1] == 1)
        if self._steps and goes_on and len(fed) == len(self._steps[-1].fed):
            self._logprobs.append(self._pending.gather(1, last)[:, 0])
        else:  # A new generation begins.
            self._steps, self._logprobs = [], []
            self._ends_in_padding = _ends_in_padding(kwargs)
        self._length = length
        self._pending = logits.float().log_softmax(-1)
        top = self._pending.topk(TOP_K)
        states = torch.cat([each.to(logits.device) for each in self._column], dim=1).float()
        path = states.diff(dim=1).norm(dim=-1).sum(dim=1).clamp(min=1e-30)
        drift = (states[:, -1] - states[:, 0]).norm(dim=-1) / path
        self._steps.append(
            Step(last[:, 0], states[:, self._layers], drift, top.indices, top.values)
        )

    def take(self, sequences: Tensor) -> list[Recording]:
        """What led to the latest generation's (batch, prompt and reply) tokens. Given once."""
        steps, self._steps = self._steps, []
        if not steps:
            raise InputError("nothing was generated since the monitor was made or last asked")
        if self._ends_in_padding:
            raise InputError('pad the batch on the left: tokenizer.padding_side = "left"')
        joined = Step(*(torch.stack(values, dim=1).cpu() for values in zip(*steps, strict=True)))
        fits = tuple(sequences.shape) == (len(joined.fed), self._length + 1)
        if not fits or not torch.equal(sequences[:, -len(steps) - 1 : -1].cpu(), joined.fed):
            raise InputError(
                "these are not the sequences that the model has just generated, a token at a "
                "pass. Give all that `generate` returned, prompts included, and use neither beam "
                "search nor assisted decoding."
            )
        last = self._pending.gather(1, sequences[:, -1:].to(self._pending.device))[:, 0]
        logprobs = torch.stack([*self._logprobs, last], dim=1).tolist()
        return [
            Recording(
                sequences[row, -len(steps) :].tolist(),
                logprobs[row],
                joined.top_ids[row].tolist(),
                joined.top_logprobs[row].tolist(),
                Trace(self._layers, joined.residuals[row].numpy(), joined.drift[row].numpy()),
            )
            for row in range(len(sequences))
        ]


def _ends_in_padding(inputs: dict[str, Any]) -> bool:
    mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return not mask[:, -1].all()
    # With a static cache the mask has other forms, and padding shows as a position that falls back.
    return positions is not None and bool((positions[:, -1] < positions.amax(dim=1)).any())
