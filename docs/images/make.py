"""Remake the images beside this script: python docs/images/make.py"""

from pathlib import Path

from matplotlib import pyplot

import bayesanova as ba

HERE = Path(__file__).parent

oats = ba.datasets.load("oats")
fit = ba.anova("yield ~ variety * nitrogen + (1 | block / variety)", oats, seed=1)
fit.plot().savefig(HERE / "oats.png", dpi=130)

figure, axes = pyplot.subplots(2, 2, figsize=(11, 7), layout="constrained")
fit.plot_means("variety", ax=axes[0, 0])
fit.plot_interaction("nitrogen", by="variety", ax=axes[0, 1])
fit.plot_shrinkage("block", ax=axes[1, 0])
fit.plot_priors(ax=axes[1, 1])
figure.savefig(HERE / "pictures.png", dpi=85)
