"""Residual structures by likelihood, against n × n algebra and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")


def trial(units=24, visits=4, seed=1, lost=0.15):
    rng = np.random.default_rng(seed)
    unit, visit = np.divmod(np.arange(units * visits), visits)
    lags = np.abs(np.subtract.outer(*[np.arange(visits)] * 2))
    noise = rng.multivariate_normal(np.zeros(visits), 0.5**lags, units, method="cholesky")
    rater = rng.integers(5, size=len(unit))
    y = (1 + 0.2 * visit) * noise.ravel() + rng.normal(0, 1.5, units)[unit]
    y += rng.normal(0, 1, units)[unit] * visit + rng.normal(0, 2, units)[unit // 4]
    data = pd.DataFrame({"id": unit, "site": unit // 4, "rater": rater, "visit": visit})
    data = data.astype(str).assign(
        arm=np.where(unit % 2, "b", "a"),
        day=visit + rng.uniform(0, 0.6, len(y)),
        w=rng.uniform(1, 4, len(y)),
        y=y + rng.normal(0, 1, 5)[rater],
    )
    return data[rng.random(len(y)) >= lost].sample(frac=1, random_state=seed)


class Dense:
    """y ~ arm + day, with V written out from the fit's reported variances and correlations."""

    def __init__(self, fit, data):
        self.fit, self.data, self.y = fit, data, data["y"].to_numpy()
        self.x = np.column_stack([np.ones(len(data)), data["arm"] == "b", data["day"]])
        own = [np.ravel(value) for value in fit.solution.residual_values]
        self.theta = np.concatenate([fit.variances, fit.correlations, *own])

    def v(self, theta):
        fit, data, design = self.fit, self.data, self.fit.design
        named = dict(zip([*fit.variances.index, *fit.correlations.index], theta, strict=False))
        own, visit = theta[len(named) :], data["visit"].to_numpy(int)
        groups = 0 * visit if design.sigma_by is None else design.sigma_by.codes
        variances = np.array([named[name] for name in design.residual_names])
        sd = np.sqrt(variances[groups] / design.size)
        within, kind = np.eye(len(data)), design.repeated and design.repeated.kind
        if kind == "us":
            upper = np.zeros((4, 4))
            upper[np.triu_indices(4, 1)] = own
            within = (np.eye(4) + upper + upper.T)[np.ix_(visit, visit)]
        elif kind == "sp_exp":
            within = np.exp(-np.abs(np.subtract.outer(*[self.x[:, 2]] * 2)) / own[0])
        elif kind:
            lags = np.abs(np.subtract.outer(visit, visit))
            within = own[0] ** (lags if kind.startswith("ar1") else lags > 0)
        total = within * np.equal.outer(*[data["id"].to_numpy(int)] * 2) * np.outer(sd, sd)
        for a in fit.solution.random:
            for b in fit.solution.random:
                rho = named.get(f"{a.name},{b.name}", named.get(f"{b.name},{a.name}", a is b))
                size = rho * np.sqrt(named[a.name] * named[b.name])
                shared = np.outer(a.block.multipliers, b.block.multipliers)
                total += size * shared * np.equal.outer(a.codes, b.codes)
        return total

    def deviance(self, theta):
        v, x, (n, p) = self.v(theta), self.x, self.x.shape
        solved = np.linalg.solve(v, x)
        left = self.y - x @ np.linalg.solve(x.T @ solved, solved.T @ self.y)
        total = n * np.log(2 * np.pi) + np.linalg.slogdet(v)[1] + left @ np.linalg.solve(v, left)
        restriction = np.linalg.slogdet(x.T @ solved)[1] - p * np.log(2 * np.pi)
        return total + restriction * (self.fit.method == "reml")

    def arm(self):
        """The contrast's estimate, standard error and df, and the gradient in standard errors."""
        theta, f = self.theta, self.deviance
        steps = np.diag(3e-4 * np.maximum(np.abs(theta), 0.3))

        def bend(a, b):
            return f(theta + a + b) - f(theta + a - b) - f(theta - a + b) + f(theta - a - b)

        w = 8 * np.linalg.inv([[bend(a, b) for a in steps] for b in steps])
        gradient = np.array([f(theta + a) - f(theta - a) for a in steps / 10]) * 5
        inverse = np.linalg.inv(self.v(theta))
        phi = np.linalg.inv(self.x.T @ inverse @ self.x)
        weights = inverse @ self.x @ phi
        projection = inverse - inverse @ self.x @ phi @ self.x.T @ inverse
        moved = np.array([self.v(theta + a) - self.v(theta - a) for a in steps]) @ weights / 2
        added = np.einsum("ij,ina,jnb->ab", w, moved, projection @ moved)
        shares, axes = linalg.eigh(added * (self.fit.method == "reml"), phi)
        growth = (1 + 2 * shares) * np.maximum(1, 1 + 1.75 * (shares - 0.1)) ** 2
        slopes = moved[:, :, 1] @ weights[:, 1]
        df = 2 * phi[1, 1] ** 2 / (slopes @ w @ slopes)
        se = np.sqrt((phi[1] @ axes) ** 2 @ growth)
        return [weights[:, 1] @ self.y, se, df], np.sqrt(gradient @ w @ gradient)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("us(visit | id) + (1 | site)", {}),
        ("csh(visit | id)", {"method": "ml", "weights": "w"}),
        ("cs(visit | id) + (1 | rater)", {"sigma_by": "arm"}),
        ("ar1(visit | id) + (day | id) + (1 | site) + (1 | rater)", {}),
        ("ar1h(visit | id) + (1 | site)", {"method": "ml"}),
        ("sp_exp(day | id) + (1 | site)", {"weights": "w"}),
        ("(day | id) + (1 | rater)", {"sigma_by": "arm", "weights": "w"}),
    ],
)
def test_against_dense_algebra(terms, options, either_path):
    # Serial correlation beside random slopes needs more visits to stay off the boundary.
    data = trial(visits=5, seed=2) if terms.startswith("ar1(") else trial()
    fit = ba.mixed_model(f"y ~ arm + day + {terms}", data, **options)
    assert not fit.singular
    dense = Dense(fit, data)
    assert fit.criterion == pytest.approx(dense.deviance(dense.theta), abs=1e-8)
    wanted, from_optimum = dense.arm()
    assert from_optimum < 1e-4
    found = fit.contrasts("arm", control="a")[["estimate", "se", "df"]].iloc[0]
    assert found.tolist() == pytest.approx(wanted, rel=2e-4)
    assert fit.solution.parameters == 3 + len(dense.theta)


def test_two_groups_with_their_own_sds_give_welchs_test():
    data = trial().query("visit == '3'")
    found = ba.mixed_model("y ~ arm", data, sigma_by="arm").tests().loc["arm"]
    welch = stats.ttest_ind(*(own["y"] for _, own in data.groupby("arm")), equal_var=False)
    assert found[["den_df", "p"]].tolist() == pytest.approx([welch.df, welch.pvalue], rel=1e-5)


def test_complete_unstructured_data_give_hotellings_test():
    data = trial(units=12, lost=0)
    found = ba.mixed_model("y ~ visit + us(visit | id)", data).tests().loc["visit"]
    changes = np.diff(data.pivot(index="id", columns="visit", values="y"), axis=1)
    t2 = 12 * changes.mean(axis=0) @ np.linalg.solve(np.cov(changes.T), changes.mean(axis=0))
    assert found[["F", "den_df"]].tolist() == pytest.approx([t2 * 9 / (3 * 11), 9], rel=1e-4)


def test_a_term_that_weighs_unstructured_times_has_about_the_exact_interval():
    """That comes from regressing the first visit on the arm and the changes since."""
    ratios = []
    for seed in range(9):
        data = trial(units=12, visits=6, seed=seed, lost=0)
        wide = data.pivot(index=["arm", "id"], columns="visit", values="y")
        x = np.column_stack([wide.reset_index()["arm"] == "b", np.ones(12), np.diff(wide, axis=1)])
        (estimate, *_), squares = np.linalg.lstsq(x, wide["0"])[:2]
        exact = stats.t.ppf(0.975, 5) * np.sqrt(squares[0] / 5 * np.linalg.inv(x.T @ x)[0, 0])
        fit = ba.mixed_model("y ~ arm + visit + us(visit | id)", data)
        found = fit.contrasts("arm", control="a").iloc[0]
        assert found["estimate"] == pytest.approx(estimate, abs=1e-3 * exact)
        ratios.append((found["high"] - found["estimate"]) / exact)
    assert 0.95 < np.median(ratios) < 1.25


def test_compound_symmetry_is_a_random_intercept():
    data = trial()
    own, other = (ba.mixed_model(f"y ~ arm + {t}", data) for t in ("cs(visit | id)", "(1 | id)"))
    assert own.criterion == pytest.approx(other.criterion, abs=1e-7)
    assert own.solution.residual_values[0] == pytest.approx(other.icc()["id"], rel=1e-5)
    tests = (fit.tests("satterthwaite").to_numpy() for fit in (own, other))
    assert next(tests) == pytest.approx(next(tests), rel=1e-4)


def test_high_correlations_keep_the_paired_test():
    data = trial(units=10, visits=2, lost=0)
    data["y"] += 3000 * np.sin(data["id"].astype(int))
    found = ba.mixed_model("y ~ visit + us(visit | id)", data).tests().loc["visit"]
    paired = stats.ttest_rel(*data.pivot(index="id", columns="visit", values="y").T.to_numpy())
    assert found[["den_df", "p"]].tolist() == pytest.approx([9, paired.pvalue], rel=1e-3)


def test_a_range_of_zero_is_the_fit_with_independent_residuals():
    data = trial(lost=0).assign(day=lambda t: t["visit"].astype(float))
    data["y"] = np.sin(data["id"].astype(int)) * (-1) ** data["day"]
    own, plain = (ba.mixed_model(f"y ~ arm{term}", data) for term in (" + sp_exp(day | id)", ""))
    assert own.criterion == pytest.approx(plain.criterion, abs=1e-7)
    assert own.tests().to_numpy() == pytest.approx(plain.tests().to_numpy(), rel=1e-5)
    assert own.residual_parameters().loc["range", "estimate"] == 0


def test_one_levels_variance_can_be_zero():
    data = trial(units=12, lost=0)
    first = data[data["visit"] == "0"].set_index("id")["y"]
    data["y"] = data["id"].map(first) * np.where(data["visit"] == "0", 1, 1.3)
    data["y"] += np.random.default_rng(0).normal(size=len(data)) * (data["visit"] != "0")
    fit = ba.mixed_model("y ~ visit + (1 | id)", data, sigma_by="visit")
    assert fit.singular and fit.variances["Residual[0]"] == 0
    assert "zero-residual" in {note.code for note in fit.notes}
    # The first visit then measures each unit's effect without error.
    assert fit.variances["id"] == pytest.approx(first.var(), rel=1e-4)


def test_structures_are_compared_where_they_are_nested():
    data = trial()
    terms = ["1", "(1 | id)", "ar1(visit | id)", "csh(visit | id)", "us(visit | id)"]
    fits = {term: ba.mixed_model(f"y ~ arm + {term}", data) for term in terms}
    table = ba.compare(fits)
    assert table["against"].tolist()[1:] == ["1", "1", "(1 | id)", "csh(visit | id)"]
    assert table["df"].tolist()[1:] == [1, 1, 3, 5]
    fall = fits["csh(visit | id)"].criterion - fits["us(visit | id)"].criterion
    assert table["chisq"].iloc[-1] == pytest.approx(fall)


def test_a_likelihood_without_a_maximum_is_refused():
    data = trial(lost=0)
    data["y"] = data["y"].where(data["visit"] < "2", data["id"].astype(int) ** 2)
    with pytest.raises(ba.AnovaError, match=r"cannot identify us.*follow exactly"):
        ba.mixed_model("y ~ us(visit | id)", data)


@pytest.mark.parametrize("terms", ["sp_exp(day | id)", "(1 | id) + sp_exp(day | id)"])
def test_a_ridge_is_refused(terms):
    data = trial(units=3, visits=2, lost=0).assign(day=lambda t: t["visit"].astype(float))
    data = data.assign(x=np.sin(np.arange(6.0) ** 2), day=data["day"] * (1 + data["w"]))
    with pytest.raises(ba.AnovaError, match="many values fit"):
        ba.mixed_model(f"y ~ arm * visit + x + {terms}", data)


def test_an_endless_range_is_the_same_for_any_order_of_the_rows():
    east, north = np.indices((4, 3)).reshape(2, -1)
    data = pd.DataFrame({"east": east, "north": north, "y": east + np.sin(east * north) / 3})
    orders = (data.sample(frac=1, random_state=seed) for seed in range(3))
    fits = [ba.mixed_model("y ~ sp_exp(east, north)", own) for own in orders]
    assert all("endless-range" in [note.code for note in fit.notes] for fit in fits)
    assert np.ptp([np.log(fit.variances["Residual"]) for fit in fits]) < 1e-4


def test_too_many_sds_are_refused():
    data = {"g": np.arange(2100) // 3, "y": np.sin(np.arange(2100))}
    with pytest.raises(ba.AnovaError, match="700 residual parameters"):
        ba.mixed_model("y ~ 1", data, sigma_by="g")


def test_a_new_observation_has_its_own_visits_sd():
    data = trial()
    fit = ba.mixed_model("y ~ visit + us(visit | id)", data)
    new = {"visit": ["0", "3"]}
    added = fit.predict(new, observation=True)["se"] ** 2 - fit.predict(new)["se"] ** 2
    assert added.tolist() == pytest.approx(np.diag(fit.residual_covariance())[[0, 3]])
    # At a maximum of the REML criterion, whitened residuals have this sum of squares.
    assert (fit.residuals("quantile") ** 2).sum() == pytest.approx(len(data) - 4, rel=1e-5)
