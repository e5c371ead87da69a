"""Hooks that keep, from each forward pass of a generation, what the last position shows."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from agent_confidence.episode import TOP_K, Finish
from agent_confidence.errors import InputError
from agent_confidence.models.engine import Generation, Trace

_MOST_WAITING_LOGITS = 2**20


class Pass(NamedTuple):
    """A forward pass at its last position. Summarising several at once costs less for each."""

    fed: Tensor  # (batch, 1)
    logits: Tensor  # (batch, 1, vocabulary)
    column: Tensor  # (batch, watched layers, width)


class Steps(NamedTuple):
    """What is kept of consecutive passes."""

    fed: Tensor  # (batch, passes)
    logprobs: Tensor  # (batch, passes)
    top_ids: Tensor  # (batch, passes, TOP_K)
    top_logprobs: Tensor  # (batch, passes, TOP_K)
    residuals: Tensor  # (batch, passes, layers, width)
    drift: Tensor  # (batch, passes)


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

    def __init__(self, model: Any, layers: tuple[int, ...], with_drift: bool) -> None:
        blocks = model.base_model.layers
        watched = range(len(blocks) + 1) if with_drift else sorted({0, *layers})
        self._layers, self._with_drift = layers, with_drift
        self._stored = [watched.index(layer) for layer in layers]
        self._column: list[Tensor] = []
        self._waiting: list[Pass] = []
        self._steps: list[Steps] = []
        self._length, self._ends_in_padding = 0, False
        self.hooks = ExitStack()
        for hook in (
            blocks[0].register_forward_pre_hook(self._see_embedding),
            *(blocks[layer - 1].register_forward_hook(self._see_block) for layer in watched[1:]),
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
        logits, cache = output.logits[:, -1:].clone(), output.cache
        length = fed.shape[1] if cache is None else int(cache.get_seq_length())
        last = fed[:, -1:].to(logits.device, copy=True)
        goes_on = length == self._length + 1 and (cache is None or fed.shape[1] == 1)
        if not (self._waiting and goes_on and len(fed) == len(self._waiting[-1].fed)):
            self._waiting, self._steps = [], []  # A new generation begins.
            self._ends_in_padding = _ends_in_padding(kwargs)
        elif len(self._waiting) * logits.numel() >= _MOST_WAITING_LOGITS:
            self._steps.append(self._summarise(self._waiting, last))
            self._waiting = []
        self._length = length
        column = torch.cat([each.to(logits.device) for each in self._column], dim=1)
        self._waiting.append(Pass(last, logits, column))

    def _summarise(self, passes: list[Pass], next_token: Tensor) -> Steps:
        fed = torch.cat([each.fed for each in passes], dim=1)
        logprobs = torch.cat([each.logits for each in passes], dim=1).float().log_softmax(-1)
        chosen = torch.cat([fed[:, 1:], next_token.to(fed.device)], dim=1)
        top = logprobs.topk(TOP_K)
        states = torch.stack([each.column for each in passes], dim=1).float()
        path = states.diff(dim=2).norm(dim=-1).sum(dim=2).clamp(min=1e-30)
        drift = (states[:, :, -1] - states[:, :, 0]).norm(dim=-1) / path
        drift = drift if self._with_drift else drift.fill_(torch.nan)
        of_chosen = logprobs.gather(2, chosen[..., None])[..., 0]
        return Steps(fed, of_chosen, top.indices, top.values, states[:, :, self._stored], drift)

    def take(self, sequences: Tensor) -> list[Recording]:
        """What led to the latest generation's (batch, prompt and reply) tokens. Given once."""
        waiting, steps, self._waiting, self._steps = self._waiting, self._steps, [], []
        if not waiting:
            raise InputError("nothing was generated since the monitor was made or last asked")
        if self._ends_in_padding:
            raise InputError('pad the batch on the left: tokenizer.padding_side = "left"')
        fed = torch.cat([s.fed for s in steps] + [p.fed for p in waiting], dim=1).cpu()
        batch, count = fed.shape
        fits = tuple(sequences.shape) == (batch, self._length + 1)
        if not fits or not torch.equal(sequences[:, -count - 1 : -1].cpu(), fed):
            raise InputError(
                "these are not the sequences that the model has just generated, a token at a "
                "pass. Give all that `generate` returned, prompts included, and use neither beam "
                "search nor assisted decoding."
            )
        steps.append(self._summarise(waiting, sequences[:, -1:]))
        joined = Steps(*(torch.cat(values, dim=1).cpu() for values in zip(*steps, strict=True)))
        return [
            Recording(
                sequences[row, -count:].tolist(),
                joined.logprobs[row].tolist(),
                joined.top_ids[row].tolist(),
                joined.top_logprobs[row].tolist(),
                Trace(self._layers, joined.residuals[row].numpy(), joined.drift[row].numpy()),
            )
            for row in range(batch)
        ]


def _ends_in_padding(inputs: dict[str, Any]) -> bool:
    mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return not mask[:, -1].all()
    # With a static cache the mask has other forms, and padding shows as a position that falls back.
    return positions is not None and bool((positions[:, -1] < positions.amax(dim=1)).any())
