"""One setting's predictions and studies, and the bootstrap over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from agent_confidence.evaluation import Estimate, bootstrap, draw_groups, why_not_estimable
from agent_confidence.probing.splits import DATABASE, GROUPED
from agent_confidence.report.inputs import is_control, method_label

Estimates = dict[str, dict[str, Estimate]]
"""By method, then by metric."""
REFERENCES = ("htc", "arp")
"""The methods that every other is compared with."""
WITHOUT_STATES, WITH_STATES = "combined", "combined_states"


@dataclass
class Evidence:
    name: str
    population: pd.DataFrame
    predictions: pd.DataFrame
    model: str = ""
    env: str = ""
    on_design_tasks: bool = False
    """Whether its tasks are those that `fusion` was designed on."""
    not_estimable: Mapping[str, str] = field(default_factory=dict)
    """The reason, for each split that it lacks."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Names to show for some methods, in place of their own."""
    prefixes: pd.DataFrame = field(default_factory=pd.DataFrame)
    layers: pd.DataFrame = field(default_factory=pd.DataFrame)
    learning: pd.DataFrame = field(default_factory=pd.DataFrame)
    transfer: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Other settings' probes on these episodes: `source`, `method`, `episode`, `confidence`."""
    thresholds: Sequence[str] = ()
    """What its saved probe can guarantee, in words."""
    _estimates: dict[tuple, Estimates] = field(default_factory=dict, init=False, repr=False)

    @property
    def splits(self) -> list[str]:
        return list(self.predictions["split"].unique())

    @property
    def methods(self) -> list[str]:
        return sorted(self.predictions["method"].unique(), key=is_control)

    def label(self, method: str) -> str:
        return self.labels.get(method) or method_label(method)

    def title(self) -> str:
        success = self.population["success"]
        groups = self.population["group"].nunique()
        return f"{self.name}: {success.sum():,} of {len(success):,} succeed; {groups:,} groups"

    def confidences(self, split: str = GROUPED.name) -> pd.DataFrame:
        """A row for each episode of the population, in its order, and a column for each method."""
        rows = self.predictions[self.predictions["split"] == split]
        table = rows.pivot(index="episode", columns="method", values="confidence")
        return table.loc[self.population["episode"], self.methods].reset_index(drop=True)

    def estimates(
        self, split: str = GROUPED.name, drawn: str | None = None, vacuous: bool = True
    ) -> Estimates:
        """Every metric of every method; nothing where the episodes kept are too few.

        `drawn` is the column that the bootstrap draws: by default `group`, or `database` for that
        split. Estimates with the same are paired.
        """
        drawn = drawn or ("database" if split == DATABASE.name else "group")
        if (key := (split, drawn, vacuous)) not in self._estimates:
            rows = self.population.reset_index(drop=True)
            weights = draw_groups(rows[drawn])
            if not vacuous:
                rows = rows[~rows["vacuous"].astype(bool)]
            confidences = self.confidences(split).loc[rows.index]
            methods = [] if why_not_estimable(rows["success"], rows["group"]) else self.methods
            weights = weights[rows.index]
            self._estimates[key] = {
                method: bootstrap(rows["success"], confidences[method], weights)
                for method in methods
            }
        return self._estimates[key]


def winner(estimates: Estimates, metric: str) -> str | None:
    """The method, if any, whose paired interval against every rival excludes a tie."""
    rivals = {name: each[metric] for name, each in estimates.items() if name != WITH_STATES}
    for name, own in rivals.items():
        others = [other for rival, other in rivals.items() if rival != name]
        leads = [own - other if metric == "auroc" else other - own for other in others]
        if leads and all(lead.interval().low > 0 for lead in leads):
            return name
    return None


def with_grouped(settings: list[Evidence]) -> list[Evidence]:
    return [each for each in settings if GROUPED.name in each.splits]
