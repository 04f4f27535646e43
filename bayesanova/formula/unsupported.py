"""Functions of other packages' formulas: what each asks for, and the nearest way to it here."""

from bayesanova.errors import AnovaError

_EXTEND = "extend the PyMC model from build_model()"
_INDICATOR = "a 0/1 column as a random slope, as in (0 + is_new | g)"

# By the names that brms, Bambi, lme4, glmmTMB, nlme, ASReml, mgcv, survival and R itself use.
_MEANINGS = {
    "s te ti t2 gp hsgp ns bs nsk rcs cr cc lo spl pspline": (
        "fits a smooth curve. Write poly(x, 3) for a curve, C(x) for a mean at each value, "
        "sp_exp(x, y) for a trend across a field, or (1 | g) for a random effect."
    ),
    "pol leg": "fits a polynomial. Write poly(x, 2).",
    "mo": (
        'fits a monotonic effect. Write C(x), and test its trend with contrasts("x", '
        'custom="poly").'
    ),
    "Surv cens censored": (
        "marks censored values, and there is no censored likelihood. For a constant hazard write "
        'event ~ a + offset(log(time)) with family="poisson", where event is 0 if the time is '
        f"censored. Otherwise {_EXTEND}."
    ),
    "trunc truncated constrained": (
        "marks a truncated response, and there is no truncated likelihood. For a response that "
        f"must be positive write log(y). Otherwise {_EXTEND}."
    ),
    "strata": "gives each group its own baseline hazard. Add the column as a term of its own.",
    "cluster frailty frailty.gaussian frailty.gamma ide idv id homdiag": (
        "makes a group's rows alike. Write (1 | g)."
    ),
    "se": (
        "gives each row a known SD, and here the residual SD is always estimated. The nearest "
        "is weights= with a column of 1 / SE², which fixes only the ratios of the variances."
    ),
    "weights weighted": (
        "weights the rows. Name the column in frequencies= if it counts identical rows, or in "
        "weights= if it holds their precisions. Survey weights are neither."
    ),
    "rate": "gives an exposure. Add offset(log(exposure)) on the right of '~'.",
    "p prop proportion": (
        'gives successes among trials. Write y | trials(n) with family="binomial".'
    ),
    "thres cat": 'describes ratings. Leave it out, and use family="ordinal" with levels=.',
    "mvbind mvbf": (
        "joins several responses. Fit each with ba.anova_many, or stack them in one column and "
        "write y ~ trait * a + us(trait | id)."
    ),
    "bf brmsformula": (
        "joins several formulas. Give the first alone, with sigma_by= for the residual SD and "
        "zero_inflation= for extra zeros."
    ),
    "mi": "imputes missing values. Write the column alone, and incomplete rows are left out.",
    "me": (
        "allows for error in a covariate. Write the column alone, which takes it as exact and so "
        f"flattens its slope, or {_EXTEND}."
    ),
    "mm mmc and": (
        "puts a row in several levels at once, and here it lies in one level of each batch. "
        f"Write (1 | g) for its main level, or (1 | g1) + (1 | g2) for separate roles, or "
        f"{_EXTEND}."
    ),
    "gr": (
        "gives a batch several SDs, or related levels. Write (1 | g) for one SD. For an SD in each "
        f"group of levels, give each group {_INDICATOR}."
    ),
    "vm ped giv propto equalto relmat fcor": (
        "gives the levels a known covariance, as from a pedigree, and here they are independent. "
        f"Write (1 | family / line) for their families, or {_EXTEND}."
    ),
    "at dummy": (
        "confines a term to some levels of a factor. Write (1 | site:block) for one SD at all "
        f"sites. For a term at one level alone, use {_INDICATOR}."
    ),
    "diag idh pdDiag": (
        "gives each condition its own variance. Write (0 + site | g), which also correlates "
        """them, or (x || g) for independent slopes. For the residual, use sigma_by="site"."""
    ),
    "fa rr corh corv corg corgh pdSymm str": (
        "correlates a group's effects. Write (0 + site | g) for any covariance, or "
        "(1 | g) + (1 | g:site) for one common correlation."
    ),
    "dsum varIdent": 'gives each group its own residual SD. Use sigma_by="group".',
    "ar ma arma ar1v ar2 corAR1 corARMA hetar1": (
        "correlates neighbouring times. Write ar1(time | unit), or ar1h(time | unit) for an SD "
        "at each time."
    ),
    "unstr toep homtoep toeph ante ad adh corSymm": (
        "gives a unit's times a pattern of covariances. Write us(time | unit), which allows any."
    ),
    "cosy homcs corCompSymm": "correlates a unit's times equally. Write cs(time | unit).",
    "ou gau mat mtrn iexp aexp car sar corCAR1 corExp corGaus corSpher numFactor": (
        "correlates rows by their distance. Write sp_exp(x, y), or sp_exp(time | unit)."
    ),
    "relevel ordered as.ordered as.character fac": (
        "codes a factor, and no result here depends on a coding. Write C(x), and name a reference "
        'level with contrasts("x", control="level").'
    ),
    "as.numeric as.integer lin": "makes a covariate. Write I(x).",
    "center standardize": "centres a covariate. Write scale(x), or I(x - 50) to keep its units.",
    "interaction": "crosses factors. Write a:b.",
    "Q": "quotes a name. Put the name in backticks: `plot id`.",
}
_BY_NAME = {name: meaning for names, meaning in _MEANINGS.items() for name in names.split()}


def refuse_if_foreign(function: str) -> None:
    """Raise an `AnovaError` for a function that no computed column could stand in for."""
    if meaning := _BY_NAME.get(function.removeprefix("resp_")):
        raise AnovaError(f"{function}() is not supported. It {meaning}")
