"""The posterior of the variances, with every coefficient integrated out.

A small batch's SD is sliced on its own, since its posterior is far from normal. The other
parameters make up one unbounded `point`: the residual's, unless it is unstructured, and those of
the batches that are folded, large or correlated. NumPy's calls cost more than a small model's
arithmetic, so everything here takes many points along a first axis.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from bayesanova.arrays import Floats, end_to_end
from bayesanova.engines.gibbs.chain import prior_table
from bayesanova.engines.gibbs.correlated.blocks import eliminate_each
from bayesanova.engines.gibbs.correlated.clusters import SMALL_BATCH, can_fold, clusters_of
from bayesanova.engines.gibbs.correlated.columns import DenseColumns
from bayesanova.engines.gibbs.correlated.interpolation import NODES, Interpolated
from bayesanova.engines.gibbs.correlated.patterns import LAPACK_SIZE, Patterns
from bayesanova.engines.gibbs.correlated.series import Series, suits_series
from bayesanova.engines.gibbs.slices import SCALE, UPPER, is_held
from bayesanova.model import vine
from bayesanova.model.correlation import Correlated, Decaying, OneParameter
from bayesanova.model.covariance import RandomEffectsTerm
from bayesanova.model.model import Model

# This share is added to the diagonal, so that rounding cannot make confounded columns indefinite.
_RIDGE = 1e-13
_MOST_SLICED_COLUMNS = 250
_MOST_INTERPOLATED_COLUMNS = 500
_MOST_AT_ONCE, _ENTRIES_AT_ONCE = 64, 2**16


class Variances(NamedTuple):
    """What some points stand for. `sds` follow `design.sd_names`, but no point sets a sliced one.

    roots: the lower Cholesky factor of each correlated bar's covariance, in units of its rows' σ.
    """

    points: Floats
    sds: Floats
    roots: dict[RandomEffectsTerm, Floats]


class Marginal:
    """The dense columns are the intercept and slopes, the other batches, and the sliced ones.

    middling: a start for each SD, which for a held one is its value.
    origin:   the point of those SDs, and of no correlations.
    cost:     the rough nanoseconds that one point's `equations` take.
    at_once:  how many points' arrays fit in the processor's cache.
    """

    def __init__(self, model: Model) -> None:
        design, structure = model.design, model.residual
        assert isinstance(structure, Correlated)
        self.model, self.structure = model, structure
        self.priors, self.typical = prior_table(model, design.sd_names)
        self.row = {own: k for k, term in enumerate(design.batches) for own in term.contrasts}
        is_fixed = [is_held(self.priors, row) for row in range(len(self.priors))]
        self.middling = np.where(is_fixed, self.priors[:, SCALE], self.typical / 2)
        self.residual_rows = slice(len(design.batches), None)
        parts = [p for bar in model.random_effects for p in bar.independent_parts(bar.terms)]
        clusters = clusters_of(design)
        self.folded = [part for part in parts if can_fold(part, clusters)]
        dense = sorted((p for p in parts if p not in self.folded), key=lambda part: part.levels)
        sliced: list[RandomEffectsTerm] = []
        for part in dense:
            room = _MOST_SLICED_COLUMNS - sum(other.levels for other in sliced)
            is_free = part.size == 1 and not is_fixed[self.row[part.terms[0]]]
            # A nugget trades its variance with the residual's, so the two must move together.
            is_small = part.levels <= min(SMALL_BATCH, room) and part.terms[0] is not design.nugget
            sliced += [part] * (is_free and is_small)
        in_order = [*(part for part in dense if part not in sliced), *sliced]
        self.columns = DenseColumns(model, [t for part in in_order for t in part.terms], self.row)
        unsliced = len(self.columns.rows) - sum(part.levels for part in sliced)
        self._rows, self.owners = np.split(self.columns.rows, [unsliced])
        self._ridges = np.zeros(self.columns.width)
        if scales := model.level_scales:
            own = np.minimum(
                scales.sds * np.sqrt(design.size.mean()), self.typical[self.residual_rows]
            )
            self.middling[self.residual_rows] = own / 2
            # In far smaller units a ridge outweighs the priors, so it must not move with the SDs.
            self._ridges[:-1] = 10 * _RIDGE * self.columns.squares / np.mean(own**2)
        given = (clusters, self.folded, self.columns.basis)
        is_long = suits_series(structure, self.columns.basis)
        self.clusters = Series(design, structure, *given) if is_long else Patterns(design, *given)
        self._lay_out_entries()

        has_value = isinstance(structure, OneParameter)
        rows = [self.row[term] for part in parts if part not in sliced for term in part.terms]
        rows += range(len(design.batches), len(self.priors)) if has_value else []
        self.free = np.array([row for row in dict.fromkeys(rows) if not is_fixed[row]], np.intp)
        self.correlated = [part for part in parts if part.pairs]
        shapes = [b for part in self.correlated for b in vine.beta_shapes(part.size, model.lkj_eta)]
        # The shares of contrasts in their row's variance are Gamma variables over their sum.
        tied = [(part, term) for part in self.correlated for row in part.tied for term in row]
        self.gammas = np.array([part.share_shape(model.lkj_eta) for part, _ in tied])
        self.shares = {term: len(self.free) + len(shapes) + k for k, (_, term) in enumerate(tied)}
        # With the residual's one parameter last, the rest are Beta(b, b) between -1 and 1.
        self.shapes = np.array(shapes + [0.0] * len(tied) + [1.0] * has_value)
        self.origin = np.append(np.log(self.middling[self.free]), 0 * self.shapes)
        self.size = len(self.origin)
        self._noises = np.flatnonzero(self.free >= len(design.batches))
        self._nugget = np.flatnonzero(self.free == self.row[design.nugget] if design.nugget else [])
        if len(self._noises):
            self.origin[self._nugget] = 0.0

        width, work = self.columns.width, self.clusters.cost
        entries = width**2 + len(self._scales)
        self._interpolated = None
        # With one residual SD and nothing folded, V is a multiple of a function of one number.
        is_simple = has_value and not self.folded and len(design.residual_names) == 1
        if is_simple and width <= _MOST_INTERPOLATED_COLUMNS and work > NODES * width**2:
            self._interpolated = Interpolated(self._for_unit_sd)
            work, entries = NODES * width**2, width**2
        self.cost = work + 0.05 * width**3
        self.at_once = int(np.clip(_ENTRIES_AT_ONCE // entries, 1, _MOST_AT_ONCE))

    def _lay_out_entries(self) -> None:
        design, repeated = self.model.design, self.structure.repeated
        j, k = self.clusters.pairs
        groups, units = self.structure.groups.codes, repeated.unit.codes
        self._groups = groups[j], groups[k]
        self._cells = groups[j] * self.structure.groups.levels + groups[k]
        self._scales = (units[j] == units[k]) / np.sqrt(design.size[j] * design.size[k])
        places = repeated.coordinates[repeated.time.codes]
        apart = np.linalg.norm(places[j] - places[k], axis=1)
        self._distances, self._lags = np.unique(apart, return_inverse=True)

    def _with_log_sds(self, points: Floats) -> Floats:
        """Under a decaying correlation, a point has in their place what the data settle best.

        That is the SD of a row given its neighbour, and any nugget's log ratio to the rest of it.
        The SDs themselves lie along a thin, bent ridge. The change has a Jacobian of one.
        """
        structure, noises = self.structure, self._noises
        if not isinstance(structure, Decaying) or not len(noises):
            return points
        near = structure.at(structure.spacing, np.abs(self.values(points[:, -1:])))
        points = points.copy()
        if len(self._nugget):
            points[:, noises] -= np.logaddexp(0, 2 * points[:, self._nugget]) / 2
            level = points[:, noises].mean(axis=1, keepdims=True)
            points[:, self._nugget] += level - np.log(self.model.design.size.mean()) / 2
        points[:, noises] -= np.log(1 + 1e-12 - near**2) / 2
        return points

    def variances(self, points: Floats) -> Variances:
        points = self._with_log_sds(points)
        sds, count = self.middling[None].repeat(len(points), axis=0), len(self.free)
        if count:
            sds[:, self.free] = 1 / (np.exp(-points[:, :count]) + 1 / self.priors[self.free, UPPER])
        roots = {}
        places = end_to_end((len(part.pairs) for part in self.correlated), count)
        for part, place in zip(self.correlated, places, strict=True):
            lower = roots[part] = np.zeros((len(points), part.size, part.size))
            for j, row in enumerate(vine.cholesky(list(np.tanh(points[:, place].T)), part.size)):
                for k, entry in enumerate(row):
                    lower[:, j, k] = entry
            for tied in part.tied:
                gammas = np.exp(points[:, [self.shares[term] for term in tied], None])
                gammas /= gammas.mean(axis=1, keepdims=True)
                lower[:, list(map(part.terms.index, tied))] *= np.sqrt(gammas)
        return Variances(points, sds, roots)

    def values(self, x: Floats) -> Floats:
        """The residual's one parameter, from the last entry of each point."""
        return np.asarray(self.structure.from_raw(1 / (1 + np.exp(-2 * x))))

    def _correlations(self, x: Floats) -> Floats:
        assert isinstance(self.structure, OneParameter)
        each = self.structure.at(self._distances, self.values(x)[:, None])
        return np.asarray(each.take(self._lags, axis=1) * self._scales)

    def r(self, at: Variances, sigma: Floats) -> Floats:
        """The residuals' packed covariance. `sigma` is that of `us()`, and empty for the others."""
        if sigma.size:
            return np.asarray(sigma.take(self._cells) * self._scales)[None].repeat(len(at.sds), 0)
        own, (j, k) = at.sds[:, self.residual_rows], self._groups
        variances = own.take(j, axis=1) * own.take(k, axis=1) if own.shape[1] > 1 else own**2
        return self._correlations(at.points[:, -1]) * variances

    def _root(self, part: RandomEffectsTerm, at: Variances) -> Floats:
        own = at.sds[:, [self.row[term] for term in part.terms], None]
        return np.asarray(own * at.roots.get(part, 1.0))

    def folded_root(self, at: Variances) -> Floats:
        """The Cholesky factor of the covariance of a cluster's folded coefficients."""
        blocks = [
            block
            for part, count in zip(self.folded, self.clusters.repeats, strict=True)
            for block in [self._root(part, at)] * count
        ]
        sizes = [block.shape[1] for block in blocks]
        root = np.zeros((len(at.sds), sum(sizes), sum(sizes)))
        for block, place in zip(blocks, end_to_end(sizes), strict=True):
            root[:, place, place] = block
        return root

    def _for_unit_sd(self, x: float) -> Floats:
        total, half = self.clusters.solve(self._correlations(np.array([x])), np.empty((1, 0, 0)))
        return np.append(total, self.columns.products(half))

    def _products(self, at: Variances, sigma: Floats) -> tuple[Floats, Floats]:
        """log |V| and M'V⁻¹M."""
        count, width = len(at.sds), self.columns.width
        if self._interpolated:
            found, variances = self._interpolated(at.points[:, -1]), at.sds[:, -1:] ** 2
            total = found[:, 0] + self.model.design.n * np.log(variances[:, 0])
            return total, (found[:, 1:] / variances).reshape(count, width, width)
        r = self.r(at, sigma)
        is_shared = count > 1 and sigma.size and not self.folded
        total, half = self.clusters.solve(r[:1] if is_shared else r, self.folded_root(at))
        products = self.columns.products(half)
        return (total.repeat(count), products.repeat(count, 0)) if is_shared else (total, products)

    def equations(self, at: Variances, sigma: Floats) -> tuple[Floats, Floats]:
        """M'V⁻¹M with the columns that are not sliced given their priors and eliminated.

        First comes what that adds to the log likelihood, which is -inf where V is singular.
        """
        total, matrices = self._products(at, sigma)
        diagonals = matrices.reshape(len(matrices), -1)[:, :: self.columns.width + 1]
        diagonals += np.maximum(_RIDGE * diagonals, self._ridges)
        first, mean = len(self.columns.precisions), self.columns.intercept_mean
        diagonals[:, :first] += self.columns.precisions
        matrices[:, -1, 0] += self.columns.precisions[0] * mean
        diagonals[:, -1] += self.columns.precisions[0] * mean**2
        if len(self._rows):
            spreads = at.sds[:, self._rows]
            diagonals[:, first : first + len(self._rows)] += spreads**-2
            total += 2 * np.log(spreads).sum(axis=1)
        for part in (part for part in self.correlated if part not in self.folded):
            own = at.sds[:, [self.row[term] for term in part.terms], None]
            inverses = np.linalg.inv(at.roots[part])
            more = inverses.transpose(0, 2, 1) @ inverses - np.eye(part.size)
            more /= own * own.transpose(0, 2, 1)
            columns = np.array([self.columns.places[term] for term in part.terms])
            matrices[:, columns[:, None], columns] += more[..., None]
            total += 2 * part.levels * np.log(at.roots[part].diagonal(0, 1, 2)).sum(axis=1)
        total += _eliminated(matrices, first + len(self._rows))
        return np.where(np.isfinite(total), -total / 2, -np.inf), matrices

    def log_prior(self, at: Variances) -> Floats:
        """That of the points, but for the SDs' own priors, whose scale may move."""
        count = len(self.free)
        total = (2 * np.log(at.sds[:, self.free]) - at.points[:, :count]).sum(axis=1)
        logs = at.points[:, list(self.shares.values())]
        total += (logs - np.exp(logs)) @ self.gammas
        return np.asarray(total - 2 * np.log(np.cosh(at.points[:, count:])) @ self.shapes)


def _eliminated(matrices: Floats, count: int) -> Floats:
    """What `blocks.eliminate` does, to each matrix."""
    totals = np.empty(len(matrices))
    if count < LAPACK_SIZE:
        eliminate_each(matrices, count, totals)
        return totals
    for k, matrix in enumerate(matrices):
        upper, failed = dpotrf(matrix[:count, :count].T)
        shared = dtrtrs(upper, matrix[count:, :count].T, trans=1)[0]
        matrix[:count, :count], matrix[count:, :count] = upper.T, shared.T
        matrix[count:, count:] -= shared.T @ shared
        totals[k] = np.inf if failed else 2 * np.log(upper.diagonal()).sum()
    return totals
