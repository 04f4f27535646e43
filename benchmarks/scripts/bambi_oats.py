"""What `bayesanova fit` does for the oats, as a Bambi user would write it."""

import sys

import arviz as az
import bambi as bmb
import pandas as pd

data = pd.read_csv(sys.argv[1])
batches = ["variety", "nitrogen", "variety:nitrogen", "block", "variety:block"]
spread = bmb.Prior("HalfStudentT", nu=3, sigma=data["y"].std())
priors = {f"1|{batch}": bmb.Prior("Normal", mu=0, sigma=spread) for batch in batches}
priors["sigma"] = spread
priors["Intercept"] = bmb.Prior("Normal", mu=data["y"].mean(), sigma=10 * data["y"].std())
model = bmb.Model("y ~ " + " + ".join(f"(1|{batch})" for batch in batches), data, priors=priors)
idata = model.fit(chains=4, cores=2, inference_method="nutpie", random_seed=1, progressbar=False)
print(az.summary(idata, var_names="sigma", filter_vars="like"))
