"""Seeded properties of the likelihood, mostly against n × n algebra from the definitions."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.sparse import csr_array

import bayesanova as ba
from bayesanova.engines.likelihood.cone import pack, units
from bayesanova.linalg.indicators import constant, sparse

FORMULAS = [
    "y ~ t * x + (1 | a / b)",
    "y ~ t + x + (x | a) + (1 | c)",
    "y ~ t + (x || a) + (1 | a:b) + offset(z)",
    "y ~ (x + z | c) + (x | a / b)",
]


def unbalanced(seed, rows=90):
    rng = np.random.default_rng(seed)
    sizes = {"a": 8, "b": 3, "c": 6, "t": 3}
    codes = {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    x, z = rng.normal([[2], [0]], size=(2, rows))
    eta = sum(rng.normal(0, 0.7, 8)[own] for own in codes.values())
    eta += x * rng.normal(0, 0.4, 8)[codes["a"]]
    labels = {name: [f"{name}{code}" for code in own] for name, own in codes.items()}
    return pd.DataFrame(labels).assign(
        x=x,
        z=z,
        w=rng.gamma(4, size=rows),
        y=eta + rng.normal(size=rows),
        count=rng.poisson(np.exp(eta / 2)),
        event=1 * (rng.logistic(size=rows) < eta),
    )


def random_point(likelihood, rng, boundary=False):
    cone, x = likelihood.objective.cone, likelihood.start()
    for k, (size, own) in enumerate(zip(cone.sizes, cone.slices, strict=True)):
        root = rng.normal(0, 0.5, (size, size + 2))[:, : size - 1 if boundary and k == 0 else None]
        x[own] = pack(root @ root.T)
    return x


def covariance_parts(model):
    """V_i for each parameter, the residual last."""
    parts = []
    for bar in model.bars:
        columns = sparse(bar.blocks).toarray()
        parts += [
            columns @ np.kron(unit, np.eye(bar.levels)) @ columns.T for unit in units(bar.size)
        ]
    return np.array([*parts, np.diag(1 / model.weights)])


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("boundary", [False, True])
@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_blocked_likelihood_equals_the_dense_one(formula, method, boundary):
    likelihood = ba.mixed_model(
        formula, unbalanced(1), method=method, weights="w"
    ).solution.likelihood
    theta = random_point(likelihood, np.random.default_rng(2), boundary)
    point = likelihood.evaluate(theta)

    parts, y = covariance_parts(likelihood.matrices), likelihood.y
    fixed = sparse(likelihood.matrices.fixed.blocks).toarray()
    inverse = np.linalg.inv(np.tensordot(theta, parts, 1))
    information = fixed.T @ inverse @ fixed
    projection = inverse - inverse @ fixed @ np.linalg.solve(information, fixed.T @ inverse)
    deviance = y @ projection @ y - np.linalg.slogdet(inverse)[1]
    deviance += likelihood.df * np.log(2 * np.pi * likelihood.unit**2)
    deviance += np.linalg.slogdet(information)[1] * (method == "reml")
    assert point.deviance == pytest.approx(deviance, abs=1e-8)

    traced, spread = (projection if method == "reml" else inverse) @ parts, parts @ projection @ y
    gradient = np.trace(traced, axis1=1, axis2=2) - spread @ projection @ y
    assert_allclose(point.gradient, gradient, rtol=1e-7, atol=1e-7)
    fisher = np.einsum("iab,jba->ij", traced, traced)
    scale = np.sqrt(np.outer(fisher.diagonal(), fisher.diagonal()))
    expected, observed = likelihood.informations(point)
    assert_allclose(expected / scale, fisher / scale, atol=1e-6)
    assert_allclose(
        observed / scale, (2 * spread @ projection @ spread.T - fisher) / scale, atol=1e-6
    )


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(
    ("response", "family"), [("y", "gaussian"), ("count", "poisson"), ("event", "binomial")]
)
@pytest.mark.parametrize("formula", FORMULAS[1:3])
def test_gradient_equals_finite_differences(formula, response, family):
    fit = ba.mixed_model(formula.replace("y", response, 1), unbalanced(3), family=family)
    evaluate = fit.solution.likelihood.evaluate
    x = random_point(fit.solution.likelihood, np.random.default_rng(4))
    steps = 1e-4 * np.eye(len(x))
    differences = [(evaluate(x + h).deviance - evaluate(x - h).deviance) / 2e-4 for h in steps]
    assert_allclose(evaluate(x).gradient, differences, rtol=1e-5, atol=1e-5)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("seed", range(6))
def test_no_general_optimiser_does_better(seed):
    """Also on the curved boundary, where several of these fits end."""
    solution = ba.mixed_model(FORMULAS[1], unbalanced(seed, 40)).solution

    def deviance(v):
        root = np.array([[v[0], 0], [v[1], v[2]]])
        parts = {1: [v[3] ** 2], 2: pack(root @ root.T)}
        x = np.concatenate([*(parts[size] for size in solution.matrices.cone.sizes), np.exp(v[4:])])
        return solution.likelihood.evaluate(x).deviance

    rival = minimize(deviance, [0.5, 0, 0.5, 0.5, -1], method="SLSQP", tol=1e-9)
    assert solution.converged
    assert -1e-7 < rival.fun - solution.criterion < 1e-3


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(
    "formula", ["y ~ (1 | a / b)", "y ~ a + (1 | b) + (1 | a:b)", "y ~ (1 | a) + (1 | b) + (1 | c)"]
)
def test_balanced_designs_give_the_moment_estimates_and_the_exact_f(formula):
    rng, compared = np.random.default_rng(5), 0
    for _ in range(8):
        a, b, c = np.indices(rng.integers(3, 6, size=3)).reshape(3, -1)
        y = sum(rng.normal(size=64)[codes] for codes in (a, b, c, 8 * a + b))
        data = {"y": y + rng.normal(size=len(y))}
        data |= {
            name: [f"{name}{k}" for k in own] for name, own in zip("abc", (a, b, c), strict=True)
        }
        classical, fit = ba.classical_anova(formula, data), ba.mixed_model(formula, data)
        if classical.variances.min() < 0:
            assert fit.singular
            continue
        compared += 1
        assert_allclose(fit.variances, classical.variances[fit.variances.index], rtol=1e-5)
        for method in ("kenward-roger", "satterthwaite"):
            tests = fit.tests(method)
            assert_allclose(tests, classical.table.loc[tests.index, tests.columns], rtol=1e-5)
    assert compared >= 3


@pytest.mark.parametrize("ss_type", [2, 3])
@pytest.mark.parametrize("formula", ["y ~ t * b * x", "y ~ a * c + z", "y ~ t + t:b + t:x"])
def test_with_no_random_term_the_tests_are_the_classical_ones(formula, ss_type):
    """`a * c` has empty cells."""
    data = unbalanced(6)
    tests = ba.mixed_model(formula, data, weights="w").tests(ss_type=ss_type)
    table = ba.classical_anova(formula, data, weights="w", ss_type=ss_type).table
    assert_allclose(tests, table.loc[tests.index, tests.columns], rtol=1e-7)


@pytest.mark.usefixtures("either_path")
def test_linear_functions_equal_those_of_generalised_least_squares():
    solution = ba.mixed_model("y ~ t * x + (x | a) + (1 | c)", unbalanced(8), method="ml").solution
    design, noise = solution.design, solution.residual_sd**2
    matrix = sparse([constant(design.n), *(term.block for term in design.terms)]).toarray()
    marginal = noise * np.eye(design.n)
    for terms, own in solution.bars:
        columns = sparse([term.block for term in terms]).toarray()
        marginal += columns @ np.kron(own, np.eye(terms[0].levels)) @ columns.T
    fixed = matrix[:, solution.matrices.fixed.columns]
    outside = null_space(fixed.T)
    projection = outside @ np.linalg.solve(outside.T @ marginal @ outside, outside.T)
    covariance = noise * np.eye(design.n) - noise**2 * projection

    assert_allclose(solution.eta, covariance @ design.observed.values / noise)
    assert_allclose(matrix @ solution.coefficients, solution.eta)
    assert_allclose(solution.covariance(matrix), covariance, atol=1e-9)
    for rows in (matrix, csr_array(matrix)):
        estimate, se, _ = solution.estimate(rows)
        assert_allclose(estimate, solution.eta)
        assert_allclose(se**2, covariance.diagonal())
    draws = solution.draw(np.random.default_rng(0), 4000) @ matrix.T
    assert_allclose(draws.var(axis=0), covariance.diagonal(), rtol=0.12)

    unseen = np.zeros((null_space(fixed).shape[1], design.coefficient_count))
    unseen[:, solution.matrices.fixed.columns] = null_space(fixed).T
    assert len(unseen) == 2
    assert solution.estimable(matrix).all()
    assert np.isnan(solution.estimate(matrix[:2] + 1e-3 * unseen)).all()


def test_a_bare_batch_of_random_slopes_is_centred_everywhere():
    data, formula = unbalanced(11), "y ~ t + x + a:x + (1 | a)"
    fit, shifted = (
        ba.mixed_model(formula, data),
        ba.mixed_model(formula, data.assign(x=data["x"] + 50)),
    )
    assert fit.variances.min() > 0
    assert_allclose(shifted.variances, fit.variances, rtol=1e-6)
    assert_allclose(fit.predict(data)["estimate"], fit.fitted())
    assert_allclose(shifted.means("a")["estimate"], fit.means("a")["estimate"], rtol=1e-6)
    assert_allclose(shifted.simulate(3), fit.simulate(3), atol=1e-5)


def test_all_pairs_at_once_equal_the_pairs_one_by_one():
    solution = ba.mixed_model("y ~ t + b + (1 | a)", unbalanced(10)).solution
    rows = np.zeros((6, solution.design.coefficient_count))
    rows[:, solution.design.slices["t"]] = np.tile(np.eye(3), (2, 1))
    rows[:3, 0], rows[:3, solution.design.slices["b"]] = 1, 1 / 3  # only these three are means
    first, second = np.triu_indices(6, 1)
    found = solution.differences(rows, first, second)
    assert_allclose(found, solution.estimate(rows[first] - rows[second]))
    assert (np.isnan(found.se) == ((first < 3) & (second >= 3))).all()


@pytest.mark.parametrize("seed", range(8))
def test_least_squares_with_dependent_columns(seed):
    """A factorial plus a control, where the treatment-coded columns add up to the intercept."""
    rng = np.random.default_rng(seed)
    cells = [("none", "none", "zero"), *(("fed", f, d) for f in "abc" for d in ("hi", "lo"))]
    data = pd.DataFrame(cells, columns=["kind", "form", "dose"])
    data = data.loc[data.index.repeat(rng.integers(2, 9, 7))].reset_index(drop=True)
    data = data.assign(y=rng.normal(50, 1, len(data)), kind=data["kind"].replace("fed", "used"))
    fit = ba.mixed_model("y ~ kind + form * dose", data)
    assert_allclose(fit.solution.eta, data.groupby(["form", "dose"])["y"].transform("mean"))


def test_the_profile_of_a_lone_residual_sd_has_a_closed_form():
    fit = ba.mixed_model("y ~ t", unbalanced(9), weights="w")
    curve, limits = fit.profile(), fit.intervals(0.9).loc["Residual"]

    def rise(sd):
        ratio = (limits["estimate"] / sd) ** 2
        return 87 * (ratio - 1 - np.log(ratio))

    assert_allclose(curve["deviance"], rise(curve["sd"]), atol=1e-8)
    assert curve["deviance"].iloc[[0, -1]].min() > 3.84
    assert_allclose(rise(limits[["low", "high"]]), 2.705543, rtol=1e-4)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("task * word + (word | id)", {}),
        ("task * word + (1 | id)", {"sigma_by": "word"}),
        ("task * I(trial) + (trial | id)", {}),
        ("task * word + (1 | id)", {"family": "poisson"}),
    ],
)
def test_in_a_balanced_study_a_type_two_test_is_that_of_the_contrast(right, options):
    rng, data = np.random.default_rng(0), ba.layout(id=16, word=["real", "made"], trial=[1, 2, 3])
    means = rng.normal(size=(16, 2)) * [0.1, 0.6] + np.repeat([[3, 4], [4, 3]], 8, axis=0)
    y = rng.poisson(np.exp(means.repeat(3)))
    data = data.assign(task=np.repeat(["name", "decide"], 48), y=y)
    with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
        fit = ba.mixed_model(f"y ~ {right}", data, **options)
        wanted = fit.contrasts("task")["p"].iloc[0]
        assert fit.tests().loc["task", "p"] == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    ("right", "shift", "warns"),
    [("x", 10, True), ("x", 0, False), ("scale(x)", 10, False), ("(x + I(x^2))", 0, False)],
)
def test_type_three_asks_to_centre_only_a_covariate_that_is_not(right, shift, warns):
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    data = {"a": list("pq") * 15, "x": x - x.mean() + shift, "y": y}
    with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
        notes = ba.mixed_model(f"y ~ a * {right}", data).tests(ss_type=3).attrs["notes"]
    assert ("tested-at-zero" in {note.code for note in notes}) == warns
