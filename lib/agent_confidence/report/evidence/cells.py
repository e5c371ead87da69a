"""Intervals as a table's cells and as its CSV's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from agent_confidence.evaluation import Estimate
from agent_confidence.report.inputs import is_control
from agent_confidence.report.layout import Cell, Panel, Row, Table, cells
from agent_confidence.report.tables import ABSENT

INTERVALS = (
    "Brackets hold 95% intervals, from a bootstrap over groups of tasks. It holds the fitted "
    "probes fixed, and makes no allowance for the number of comparisons. A figure that every "
    "draw repeats has no interval."
)


@dataclass
class Sheet:
    """Gathers a table's panels, and a record of each interval in them."""

    panels: list[Panel] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)

    def cell(
        self, estimate: Estimate | None, spec: str = ".3f", mark: str = "", **keys: Any
    ) -> Cell:
        if estimate is None:
            return Cell(ABSENT)
        value, low, high = interval = estimate.interval()
        self.records.append(keys | interval._asdict())
        bounds = f" [{low:{spec}}, {high:{spec}}]" if high - low > 1e-9 else ""
        return Cell(f"{mark}{value:{spec}}{bounds}")

    def panel(self, title: str, header: Sequence[str], rows: list[Row]) -> None:
        self.panels.append(Panel(title, [cells(*header)], rows))

    def table(self, number: int, caption: str, *notes: str) -> Table | None:
        """None where there is nothing to show."""
        frame = pd.DataFrame(self.records)
        return Table(number, caption, self.panels, list(notes), frame) if self.records else None


def controls_apart(methods: Sequence[str], row: Callable[[str], Row]) -> list[Row]:
    """A row for each method, then a heading, then a row for each control."""
    main = [row(method) for method in methods if not is_control(method)]
    controls = [row(method) for method in methods if is_control(method)]
    heading = [cells("Controls:", *[""] * (len(controls[0]) - 1))] if controls else []
    return main + heading + controls
