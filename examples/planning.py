"""Planning a study: is effort better spent on more plots, or on more quadrats in each?"""

import numpy as np

import bayesanova as ba

formula = "~ grazing + (1 | grazing:plot)"

# The skeleton needs no data. It shows that grazing will be tested against plots.
print(ba.describe(formula, ba.layout(grazing=4, plot=4, quadrat=6)), end="\n\n")

# Four ways to spend 96 quadrats, under assumed SDs.
plans = {
    f"{plots} plots of {24 // plots}": ba.layout(grazing=4, plot=plots, quadrat=24 // plots)
    for plots in (3, 4, 8, 12)
}
sd = {"grazing": 10, "grazing:plot": 12, "Residual": 10}
stated = ba.power(formula, plans, sd, seed=1)
print(stated.xs("grazing", level="source")[["den_df", "power", "s_width"]].round(2), end="\n\n")
ba.plot_power(stated).savefig("planning_allocations.png")

# A pilot study can supply the SDs instead. Power is then averaged over what the pilot leaves
# uncertain, the chance that grazing does little included, and so rises more slowly.
rng = np.random.default_rng(4)
pilot = ba.layout(grazing=4, plot=3, quadrat=4)
pilot["biomass"] = (
    np.repeat([68, 62, 55, 44], 12) + np.repeat(rng.normal(0, 12, 12), 4) + rng.normal(0, 10, 48)
)
fit = ba.anova(f"biomass {formula}", pilot, seed=1)
sizes = {plots: ba.layout(grazing=4, plot=plots, quadrat=2) for plots in (4, 8, 16, 32)}
averaged = ba.power(formula, sizes, fit, widths=False, seed=1)
print(averaged.xs("grazing", level="source")[["n", "power", "power_se"]].round(3))
ba.plot_power(averaged).savefig("planning_from_pilot.png")
