"""A nested field study, from the naive F test to the posterior, and again with quadrats lost.

Four grazing treatments are each applied to four plots, and five quadrats are clipped in each plot.
The treatments were given to plots, so plots are the replicates and quadrats only subsamples.
"""

import numpy as np

import bayesanova as ba

rng = np.random.default_rng(11)
grazing = {"none": 68, "light": 62, "moderate": 55, "heavy": 44}
field = ba.layout(grazing=list(grazing), plot=4, quadrat=5)
field["biomass"] = (
    np.repeat(list(grazing.values()), 20)
    + np.repeat(rng.normal(0, 12, 16), 5)
    + rng.normal(0, 10, 80)
).round(1)

# The naive test takes the 80 quadrats as independent, and finds far too much.
naive = ba.classical_anova("biomass ~ grazing / plot", field, random=[]).table.loc["grazing"]
print(f"Against quadrats: F = {naive['F']:.2f} on 3 and {naive['den_df']:.0f} df\n")

# With plots random, grazing is tested against them. The moment estimates come with the table.
formula = "biomass ~ grazing + (1 | grazing:plot)"
print(ba.classical_anova(formula, field), end="\n\n")

# In a balanced design, REML gives the moment estimates again.
mixed = ba.mixed_model(formula, field)
print(mixed, end="\n\n")
mixed.plot_profile().savefig("nested_profile.png")

# The posterior adds what those leave out: how large the grazing effects are, and how uncertain.
fit = ba.anova(formula, field, seed=1)
print(fit, end="\n\n")
print(fit.contrasts("grazing", control="none").round(2), end="\n\n")
print(fit.check(), end="\n\n")
fit.plot(marks=True).savefig("nested_display.png")
fit.plot_means("grazing").savefig("nested_means.png")
fit.report("nested_report.html")

# Now a flood leaves just one quadrat in the first plot of each treatment. The F test becomes
# approximate, and moments and REML part. The call for the posterior stays the same.
flooded = np.tile([False, True, True, True, True] + [False] * 15, 4)
refit = ba.anova(formula, field[~flooded], seed=1)
print("With 16 quadrats lost:")
print(refit.cross_check()[["df", "F", "p", "moments", "reml", "sigma"]].round(3))
# The plots with one quadrat are pooled the most.
refit.plot_shrinkage("grazing:plot").savefig("nested_shrinkage.png")
