"""One design and many responses: how much of each gene's variation is due to the treatment?

Twelve donors each give control and treated samples, in duplicate, and 200 genes are measured.
"""

import numpy as np
import pandas as pd

import bayesanova as ba

rng = np.random.default_rng(5)
samples = ba.layout(donor=12, treatment=["control", "treated"], replicate=2)
genes = [f"gene{number:03}" for number in range(200)]
responds = rng.random(200) < 0.2
donor_effects = rng.normal(size=(12, 200)) * rng.gamma(3, 0.25, 200)
expression = pd.DataFrame(
    np.repeat(donor_effects, 4, axis=0)
    + np.outer(samples["treatment"] == "treated", responds * rng.normal(0, 2, 200))
    + rng.normal(8, 0.6, (48, 200)),
    columns=genes,
)
# Real tables have holes and dead probes. Neither stops the run; a warning names the dead one.
expression.iloc[:3, 1] = np.nan
expression["gene002"] = 0.0

formula = "~ treatment + (1 | donor) + (1 | donor:treatment)"
table = ba.anova_many(formula, samples, expression, seed=1)
print(table.drop_duplicates("response")["status"].value_counts().to_string(), end="\n\n")
ba.plot_shares(table).savefig("many_shares.png")

treatment = table[table["source"] == "treatment"].set_index("response")
treatment["truly_responds"] = pd.Series(responds, genes)
top = treatment.nlargest(10, "share")
print(top[["s", "s_low", "s_high", "share", "truly_responds"]].round(2), end="\n\n")

# A gene of interest gets a fit of its own, with everything that a fit can do.
best = top.index[0]
fit = ba.anova(f"{best} {formula}", samples.join(expression[best]), seed=1)
print(fit.contrasts("treatment", control="control").round(2))
fit.plot_means("treatment").savefig("many_best_gene.png")
