"""Coverage of sums and ratios of variances: `python -m tests.variance_coverage [N]`."""

import sys
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tests.coverage.simulation import crossed, gaussian, units
from tests.coverage.study import ANALYSES

GAUGE = crossed(part=10, operator=3, trial=2)
DAYS = crossed(day=20, run=2, replicate=2)


@dataclass(frozen=True)
class Scenario:
    """`sds` are the batches' true SDs, beside a residual SD of 1. `lost` rows go at random."""

    table: pd.DataFrame
    sds: dict
    lost: int = 0

    def simulate(self, rng):
        effects = sum(units(rng, self.table, name, sd) for name, sd in self.sds.items())
        data = gaussian(rng, self.table, 100 + effects)
        return data.drop(rng.choice(len(data), self.lost, replace=False))

    def intervals(self, analysis, data):
        """Each quantity's truth, low and high."""
        fit = analysis("y ~ " + " + ".join(f"(1 | {name})" for name in self.sds), data)
        first, *rest = np.square(list(self.sds.values()))
        if "day" in self.sds:
            rows = fit.precision()[["low", "high"]]
            return {
                "day SD": (first**0.5, *rows.loc["day"]),
                "total SD": ((first + sum(rest) + 1) ** 0.5, *rows.loc["total"]),
            }
        rows, error = fit.gauge("part")[["low", "high"]], sum(rest) + 1
        agreement = fit.reliability("part", n=1).loc["agreement", ["low", "high"]]
        return {
            "reproducibility SD": (sum(rest) ** 0.5, *rows.loc["reproducibility"]),
            "gauge SD": (error**0.5, *rows.loc["gauge"]),
            "agreement": (first / (first + error), *agreement),
        }


SCENARIOS = {
    "3 operators": Scenario(GAUGE, {"part": 3, "operator": 1, "part:operator": 0.5}),
    "3 operators, alike": Scenario(GAUGE, {"part": 3, "operator": 0, "part:operator": 0.5}),
    "3 operators, 9 rows lost": Scenario(
        GAUGE, {"part": 3, "operator": 1, "part:operator": 0.5}, 9
    ),
    "20 days": Scenario(DAYS, {"day": 1, "day:run": 0.7}),
    "20 days, alike": Scenario(DAYS, {"day": 0, "day:run": 0.7}),
    "20 days, 12 rows lost": Scenario(DAYS, {"day": 1, "day:run": 0.7}, 12),
}


def coverage(scenario, replicates, names=tuple(ANALYSES)):
    """Quantities × analyses: how often the 95% interval holds the truth."""
    rng, hits = np.random.default_rng(1), {name: [] for name in names}
    with warnings.catch_warnings(action="ignore"):
        for seed in range(replicates):
            data = scenario.simulate(rng)
            for name in names:
                options = {"seed": seed} if name == "Bayesian" else {}
                found = scenario.intervals(partial(ANALYSES[name], **options), data)
                hits[name].append(
                    {k: low <= truth <= high for k, (truth, low, high) in found.items()}
                )
    return pd.DataFrame({name: pd.DataFrame(own).mean() for name, own in hits.items()})


if __name__ == "__main__":
    print("| Study | Quantity |", " | ".join(ANALYSES), "|\n|---|---|--:|--:|--:|")
    for title, scenario in SCENARIOS.items():
        for name, row in coverage(scenario, int(sys.argv[1]) if sys.argv[1:] else 250).iterrows():
            print(f"| {title} | {name} |", " | ".join(f"{x:.3f}" for x in row), "|", flush=True)
