"""A survey with a yes-or-no answer: which groupings matter, and what is support in each state?

2,000 simulated people in 30 states, of very unequal size, say whether they support a proposal.
"""

import numpy as np
import pandas as pd

import bayesanova as ba

rng = np.random.default_rng(8)
n = 2000
ages = ["18-29", "30-44", "45-64", "65+"]
schooling = ["primary", "secondary", "college", "degree"]
regions = np.array(["north", "east", "south", "west", "centre"])
state = rng.choice(30, n, p=rng.dirichlet(np.full(30, 1.5)))
age, education, is_woman = rng.integers(4, size=n), rng.integers(4, size=n), rng.random(n) < 0.5
log_odds = (
    np.array([0.5, 0.1, -0.1, -0.5])[age]
    + np.array([-0.2, -0.1, 0.1, 0.2])[education]
    + rng.normal(0, 0.4, 5)[state // 6]
    + rng.normal(0, 0.35, 30)[state]
    + 0.2 * is_woman
)
survey = pd.DataFrame(
    {
        "support": np.where(rng.logistic(size=n) < log_odds, "yes", "no"),
        "sex": np.where(is_woman, "woman", "man"),
        "age": pd.Categorical.from_codes(age, ages),
        "education": pd.Categorical.from_codes(education, schooling),
        "region": regions[state // 6],
        "state": [f"S{number + 1:02}" for number in state],
    }
)

# That states lie within regions is read from the data. The SDs are on the scale of log odds.
formula = "support ~ sex + age * education + (1 | region) + (1 | state)"
fit = ba.anova(formula, survey, family="binomial", seed=1)
print(fit, end="\n\n")
fit.plot().savefig("survey_display.png")

# Means are probabilities, and contrasts can be odds ratios.
print(fit.means("age").round(2), end="\n\n")
print(fit.contrasts("age", control="65+", scale="ratio").round(2), end="\n\n")

# A state with few respondents borrows from its region, so its estimate is steadier than its raw
# proportion.
fit.plot_means("state").savefig("survey_states.png")
fit.plot_shrinkage("state").savefig("survey_shrinkage.png")
print(fit.check())
