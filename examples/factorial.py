"""A two-way factorial with both displays, and why s is not the plain SD of the effects.

Six diets are each fed at two ages, to sixteen animals apiece.
"""

import numpy as np
import pandas as pd

import bayesanova as ba

rng = np.random.default_rng(3)
trial = ba.layout(diet=list("ABCDEF"), age=["young", "adult"], animal=16)
cell_means = np.array([[52, 80], [60, 74], [71, 112], [66, 70], [95, 104], [84, 131]])
trial["gain"] = (np.repeat(cell_means.ravel(), 16) + rng.normal(0, 14, len(trial))).round(1)

fit = ba.anova("gain ~ diet * age", trial, seed=1)
print(fit, end="\n\n")

# s describes these six diets and two ages. σ describes diets and ages not tried, and two levels
# say almost nothing about it: its interval runs off the axis.
fit.plot("finite").savefig("factorial_finite.png")
fit.plot("super").savefig("factorial_super.png")

# The twelve diet:age coefficients are not constrained to sum to zero, so their plain SD includes
# row and column averages, which the data cannot tell from the main effects. The projected s takes
# those off and divides by the 5 df that remain. The default, the marginal s, also hands them to the
# main effects, as the classical table does, and so is known as precisely as the means are.
kinds = ("plain", "projected", "marginal")
table = pd.concat({kind: fit.summary(kind)[["s", "s_low", "s_high"]] for kind in kinds}, axis=1)
print(table.round(1), end="\n\n")
print(f"SD of the six raw diet means: {trial.groupby('diet')['gain'].mean().std():.1f}\n")

# The interaction is large, so ages are compared within each diet.
print(fit.contrasts("age", by="diet").round(2))
fit.plot_interaction("diet", by="age").savefig("factorial_interaction.png")
