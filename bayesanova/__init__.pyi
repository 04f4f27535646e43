from .data import datasets as datasets
from .design.design import Design as Design
from .errors import AnovaError as AnovaError
from .errors import AnovaWarning as AnovaWarning
from .plots.shares import plot_shares as plot_shares
from .priors import HalfCauchy as HalfCauchy
from .priors import HalfNormal as HalfNormal
from .priors import HalfStudentT as HalfStudentT
from .priors import Normal as Normal
from .priors import PooledHalfCauchy as PooledHalfCauchy
from .priors import Uniform as Uniform
from .results.bayesian.fit import Fit as Fit
from .results.bayesian.fitting import anova as anova
from .results.bayesian.fitting import build_model as build_model
from .results.bayesian.fitting import from_draws as from_draws
from .results.bayesian.fitting import load as load
from .results.classical_anova import ClassicalAnova as ClassicalAnova
from .results.classical_anova import classical_anova as classical_anova
from .results.comparison import compare as compare
from .results.mixed_model import MixedModel as MixedModel
from .results.mixed_model import mixed_model as mixed_model
from .results.preparation import describe as describe
from .studies.layouts import layout as layout
from .studies.many import anova_many as anova_many
from .studies.planning import plot_power as plot_power
from .studies.planning import power as power

__version__: str
