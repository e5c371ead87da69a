"""Reading the residual stream as it goes by, at chosen positions only."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from agent_confidence.models.engine import Trace


class ResidualTap:
    """Keeps some layers' states at some rows of one forward pass, and the drift over all layers."""

    def __init__(self, layers: tuple[int, ...], rows: Tensor) -> None:
        self._layers, self._rows = layers, rows
        self._kept: list[Tensor] = []
        self._layer = -1

    @contextmanager
    def attached(self, blocks: nn.ModuleList) -> Iterator[None]:
        # The model's own `hidden_states` would hold every position, and end after the final norm.
        with ExitStack() as hooks:
            hooks.enter_context(blocks[0].register_forward_pre_hook(lambda _, x: self._see(x[0])))
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(lambda _, x, out: self._see(out)))
            yield

    def _see(self, hidden: Tensor) -> None:
        state = hidden.flatten(0, 1)[self._rows].float()  # (rows, width)
        self._layer += 1
        if self._layer == 0:
            self._first = self._latest = state
            self._path = state.new_zeros(len(state))
        self._path += (state - self._latest).norm(dim=-1)
        self._latest = state
        if self._layer in self._layers:
            self._kept.append(state)

    def trace(self) -> Trace:
        drift = (self._latest - self._first).norm(dim=-1) / self._path.clamp(min=1e-30)
        residuals = torch.stack(self._kept, dim=1)
        return Trace(self._layers, residuals.cpu().numpy(), drift.cpu().numpy())
