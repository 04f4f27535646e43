"""A simulation of the five-way layout in Gelman (2005): 18,000 connection times, 31 sources.

Messages go to 4 destinations from 45 origins through 2 companies, in 25 hours of each of 2 weeks.
With so many rows, F tests flag small sources as readily as large ones. The display ranks them.
"""

import numpy as np

import bayesanova as ba

rng = np.random.default_rng(2005)
times = ba.layout(to=4, origin=45, company=2, hour=25, week=2)
true_sds = {
    "to": 0.25,
    "origin": 0.45,
    "company": 0.10,
    "hour": 0.06,
    "to:origin": 0.30,
    "origin:company": 0.15,
    "origin:hour": 0.04,
    "hour:week": 0.03,
    "to:origin:company": 0.25,
    "to:origin:hour:week": 0.08,
}
times["log_time"] = rng.normal(5, 0.2, len(times))
for source, sd in true_sds.items():
    level = times.groupby(source.split(":")).ngroup().to_numpy()
    times["log_time"] += rng.normal(0, sd, level.max() + 1)[level]

# There is one time in each cell, so the five-way interaction serves as the residual.
formula = "log_time ~ to * origin * company * hour * week"
fit = ba.anova(formula, times, seed=1)
fit.plot().savefig("five_way_display.png")

# The projected s leaves out what a row's interactions add to its means, as the true σ does.
table = fit.summary("projected")[["df", "s", "s_low", "s_high"]]
table["true_sigma"] = [(true_sds | {"Residual": 0.2}).get(source, 0.0) for source in table.index]
table["p"] = ba.classical_anova(formula, times).table["p"]
print(table.sort_values("s", ascending=False).round(3).to_string())
