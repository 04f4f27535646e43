"""A model's posterior density on dense matrices, for many draws at once along the first axis.

It reads the `Model`, and shares no code with any sampler. The coefficients are written as
mean + L'⁻¹z, where LL' is their precision given the other parameters. For a Gaussian response z is
then standard normal whatever those are, and in other families it is nearly so.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

import bayesanova as ba
from bayesanova.arrays import correlation_matrices
from bayesanova.model.correlation import Unstructured
from bayesanova.model.priors import Held, LogFlat


def _log_sd_prior(prior, sd):
    match prior:
        case LogFlat(floor, ceiling):
            return np.where(sd <= ceiling * (1 + 1e-12), -np.log(np.hypot(sd, floor)), -np.inf)
        case ba.Uniform(upper):
            return np.where(sd <= upper * (1 + 1e-12), 0.0, -np.inf)
        case ba.HalfNormal(scale):
            return -((sd / scale) ** 2) / 2
        case ba.HalfCauchy(scale):
            return -np.log1p((sd / scale) ** 2)
        case ba.HalfStudentT(nu, scale):
            return -(nu + 1) / 2 * np.log1p((sd / scale) ** 2 / nu)
    raise NotImplementedError(prior)


def _free_correlations(matrices):
    """The rows of the Cholesky factor, scaled to a diagonal of one."""
    lower = np.linalg.cholesky(matrices)
    j, k = np.tril_indices(matrices.shape[1], -1)
    return np.arcsinh(lower[:, j, k] / lower[:, j, j])


def _correlations(free, size):
    """The Cholesky factor, the matrix's log determinant, and the log Jacobian of its entries."""
    lower = np.tile(np.eye(size), (len(free), 1, 1))
    lower[:, *np.tril_indices(size, -1)] = np.sinh(free)
    lengths = np.linalg.norm(lower, axis=2, keepdims=True)
    determinant = -2 * np.log(lengths).sum(axis=(1, 2))
    jacobian = (size + 1) / 2 * determinant + np.log(np.cosh(free)).sum(axis=1)
    return lower / lengths, determinant, jacobian


def _solve(lower, right, transposed=False):
    out, size = np.zeros_like(right), right.shape[1]
    for k in reversed(range(size)) if transposed else range(size):
        row, known = (lower[:, k:, k], out[:, k:]) if transposed else (lower[:, k, :k], out[:, :k])
        out[:, k] = (right[:, k] - np.einsum("ij,ij->i", row, known)) / lower[:, k, k]
    return out


class Given(NamedTuple):
    """What follows from the parameters. `whiteners` has each stack's inverse roots."""

    log_prior: np.ndarray
    precision: np.ndarray
    noise: np.ndarray
    params: np.ndarray
    whiteners: list
    lower: np.ndarray = None
    mean: np.ndarray = None

    @property
    def arrays(self):
        return [*self[:4], *self.whiteners, *self[5:]]


class Density:
    """The parameters are unconstrained, and have `labels`. `centre` is a typical draw of β."""

    def __init__(self, model, posterior):
        self.model, design = model, model.design
        self.terms = [term for bar in model.random_effects for term in bar.terms]
        blocks = [term.centred_block.times(np.eye(term.levels)).T for term in self.terms]
        self.columns = np.hstack([model.fixed_matrix, *blocks])
        ends = np.cumsum([len(model.prior.normals), *(term.levels for term in self.terms)])
        self.places = {t: np.arange(ends[k], ends[k + 1]) for k, t in enumerate(self.terms)}
        self.means = np.zeros(ends[-1])
        self.means[: ends[0]] = [normal.mean for normal in model.prior.normals]
        self.learnt = [row for row, prior in model.prior.sds.items() if not isinstance(prior, Held)]
        self.stacks = design.repeated.stacks if design.repeated else []
        parts = self._free(posterior)
        self._sizes = {name: part.shape[1] for name, part in parts.items()}
        self.labels = [
            f"{name} {k}" if size > 1 else name
            for name, size in self._sizes.items()
            for k in range(size)
        ]
        self.centre = self.coefficients(posterior)[0].mean(axis=0)
        self._eta = design.offset + self.columns @ self.centre

    def coefficients(self, posterior):
        """Chains × draws × β, which is the prior's intercept and slopes, and then each batch."""
        design, prior, draws = self.model.design, self.model.prior, posterior.coefficients
        slopes = draws[..., design.slope_places]
        fixed = [draws[..., 0] + slopes @ prior.means, slopes @ np.linalg.inv(prior.basis).T]
        return np.dstack([*fixed, *(draws[..., design.slices[term.name]] for term in self.terms)])

    def parameters(self, posterior):
        free = np.hstack(
            [np.empty((posterior.sigma[..., 0].size, 0)), *self._free(posterior).values()]
        )
        return free.reshape(*posterior.sigma.shape[:2], free.shape[1])

    def _free(self, posterior):
        model, sigma = self.model, np.concatenate(posterior.sigma)
        extras = {name: np.concatenate(draws) for name, draws in posterior.extras.items()}
        rows = model.design.row_names
        parts = {f"σ of {row}": np.log(sigma[:, rows.index(row)]) for row in self.learnt}
        if model.prior.is_pooled:
            parts["pooled scale"] = np.log(extras["pooled_scale"])
        for bar in model.random_effects:
            sds, matrices = model.spreads(bar, sigma, extras)
            if bar.pairs:
                parts[f"correlation in {bar.terms[0].name}"] = _free_correlations(matrices)
            for tied in bar.tied:
                logs = 2 * np.log(sds[:, [bar.terms.index(term) for term in tied]])
                parts[f"share of {tied[0].row}"] = logs[:, 1:] - logs[:, :1]
        if model.family.blocks:
            params = np.concatenate(posterior.stacked(model.family.blocks))
            parts["family's parameter"] = model.family.unconstrain(params.T).T
        if isinstance(model.residual, Unstructured):
            size = model.design.repeated.time.levels
            matrices = correlation_matrices(extras["residual_correlation"], size)
            parts["residual correlation"] = _free_correlations(matrices)
        elif self.stacks:
            value = extras[model.residual.parameters[0].name]
            parts["residual correlation"] = special.logit(model.residual.to_raw(value))
        return {name: part.reshape(len(sigma), -1) for name, part in parts.items()}

    def given(self, free):
        parts = dict(
            zip(self._sizes, np.split(free, np.cumsum([*self._sizes.values()]), 1), strict=False)
        )
        sds, of_sds = self._sds(parts, len(free))
        precision, of_bars = self._precision(parts, sds, len(free))
        params, of_family = self._params(parts.get("family's parameter", free[:, :0]))
        whiteners, of_residuals = self._whiteners(parts.get("residual correlation"))
        noise = [sds[row] for row in self.model.design.residual_names] or [np.ones(len(free))]
        noise = self.model.residual.row_sds(np.array(noise)).T
        log_prior = of_sds + of_bars + of_family + of_residuals
        return self._with_normal(Given(log_prior, precision, noise, params, whiteners))

    def _sds(self, parts, count):
        sds, total = {}, np.zeros(count)
        for row, prior in self.model.prior.sds.items():
            if isinstance(prior, Held):
                sds[row] = np.full(count, prior.sd)
                continue
            sds[row] = sd = np.exp(parts[f"σ of {row}"][:, 0])
            if isinstance(prior, ba.PooledHalfCauchy):
                scale = np.exp(parts["pooled scale"][:, 0]) / self.model.design.term(row).unit
                total += np.log(sd / scale) - np.log1p((sd / scale) ** 2)
            else:
                total += np.log(sd) + _log_sd_prior(prior, sd)
        return sds, total + (parts["pooled scale"][:, 0] if "pooled scale" in parts else 0)

    def _precision(self, parts, sds, count):
        """That of β's prior. Half its log determinant is added to the bars' log prior."""
        model, total = self.model, np.zeros(count)
        precision = np.zeros((count, len(self.means), len(self.means)))
        for k, normal in enumerate(model.prior.normals):
            precision[:, k, k] = normal.sd**-2.0
        for bar in model.random_effects:
            spreads, lower = np.column_stack([sds[t.row] for t in bar.terms]), np.eye(bar.size)
            for tied in bar.tied:
                logs = np.pad(parts[f"share of {tied[0].row}"], [(0, 0), (1, 0)])
                shares = special.softmax(logs, axis=1)
                spreads[:, [bar.terms.index(term) for term in tied]] *= np.sqrt(len(tied) * shares)
                total += bar.share_shape(model.lkj_eta) * np.log(shares).sum(axis=1)
            if bar.pairs:
                free = parts[f"correlation in {bar.terms[0].name}"]
                lower, determinant, jacobian = _correlations(free, bar.size)
                total += jacobian + (model.lkj_eta - 1 - bar.levels / 2) * determinant
            half = np.linalg.inv(lower) / spreads[:, None]
            places = np.array([self.places[term] for term in bar.terms])
            precision[:, places[:, None], places] = (half.swapaxes(1, 2) @ half)[..., None]
            total -= bar.levels * np.log(spreads).sum(axis=1)
        return precision, total

    def _params(self, free):
        family, total = self.model.family, 0.0
        numbers = [number for each in family.parameters for number in each.numbers]
        for u, (alpha, rate, power, _, sign, _) in zip(free.T, numbers, strict=True):
            gamma = alpha * power * u - rate * np.exp(power * u)
            total = total + (gamma if sign else -rate * (u - alpha) ** 2 / 2)
        return family.constrain(free.T).T, total

    def _whiteners(self, free):
        structure = self.model.residual
        if free is None:
            return [], 0.0
        if isinstance(structure, Unstructured):
            size = structure.repeated.time.levels
            lower, determinant, total = _correlations(free, size)
            value = (lower @ lower.swapaxes(1, 2))[:, *np.triu_indices(size, 1)]
            # Equation 8 of Barnard, McCulloch and Meng (2000), in terms of the inverse's diagonal.
            diagonal = (np.linalg.inv(lower) ** 2).sum(axis=1)
            total -= (size + 1) * (determinant + np.log(diagonal).sum(axis=1) / 2)
        else:
            free = np.where(np.abs(free[:, 0]) < 25, free[:, 0], np.nan)
            value = structure.from_raw(special.expit(np.nan_to_num(free)))
            total = special.log_expit(free) + special.log_expit(-free)
        matrices = (structure.drawn_correlations(stack.times, value) for stack in self.stacks)
        return [np.linalg.inv(_cholesky(each)) for each in matrices], total

    def _whitened(self, given, vectors):
        """From draws × rows × columns, with the rows in some other order."""
        vectors = vectors * (np.sqrt(self.model.design.size) / given.noise)[..., None]
        parts = [
            (whitener[:, stack.pattern] @ vectors[:, stack.rows]).reshape(
                len(vectors), -1, vectors.shape[2]
            )
            for stack, whitener in zip(self.stacks, given.whiteners, strict=True)
        ]
        return np.concatenate(parts, axis=1) if parts else vectors

    def _rest(self, given):
        design = self.model.design
        return design.observed.values[:, None], design.size[:, None], given.noise.T, given.params.T

    def _with_normal(self, given):
        """One step of Newton's method from the centre, which for a Gaussian response is exact."""
        family, design = self.model.family, self.model.design
        if family.is_gaussian:
            both = np.column_stack([self.columns, design.observed.values - self._eta])
            white = self._whitened(given, both)
            products = white.swapaxes(1, 2) @ white
            information, score = products[:, :-1, :-1], products[:, -1, :-1]
        else:
            at = np.repeat(self._eta[:, None], len(given.noise), axis=1), *self._rest(given)
            information = self.columns.T * family.information(*at).T[:, None] @ self.columns
            score = family.score(*at).T @ self.columns
        lower = _cholesky(information + given.precision)
        step = _solve(lower, score - given.precision @ (self.centre - self.means))
        return given._replace(lower=lower, mean=self.centre + _solve(lower, step, True))

    def standardised(self, given, beta):
        return np.einsum("ijk,ij->ik", given.lower, beta - given.mean)

    def weighed(self, given, z):
        """β, and the log posterior of the parameters and z over the standard normal one of z."""
        beta = given.mean + _solve(given.lower, z, True)
        gaps = beta - self.means
        squares = np.einsum("ij,ij->i", (given.precision @ gaps[..., None])[..., 0], gaps)
        total = given.log_prior + self.log_likelihood(given, beta) - squares / 2
        total += (z**2).sum(axis=1) / 2 - np.log(given.lower.diagonal(0, 1, 2)).sum(axis=1)
        return beta, total

    def log_likelihood(self, given, beta):
        design, eta = self.model.design, self._eta + (beta - self.centre) @ self.columns.T
        if not self.stacks:
            return self.model.family.log_density(eta.T, *self._rest(given)).sum(axis=0)
        white = self._whitened(given, (design.observed.values - eta)[..., None])
        total = -(white**2).sum(axis=(1, 2)) / 2 - np.log(given.noise).sum(axis=1)
        for stack, whitener in zip(self.stacks, given.whiteners, strict=True):
            total += np.log(whitener.diagonal(0, 2, 3))[:, stack.pattern].sum(axis=(1, 2))
        return total


def _cholesky(matrices):
    """A wild proposal must not stop the rest, so the diagonal is raised by a rounding error."""
    unit = np.eye(matrices.shape[-1])
    is_finite = np.isfinite(matrices).all(axis=(-2, -1), keepdims=True)
    lower = np.linalg.cholesky(np.where(is_finite, matrices, unit) * (1 + 1e-13 * unit))
    return np.where(is_finite, lower, np.nan)
