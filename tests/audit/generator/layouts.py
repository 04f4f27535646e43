"""Fixed structures, the units that they are laid out on, and which rows are then observed."""

import numpy as np
import pandas as pd
from scipy import linalg, special

from tests.audit.generator.study import Batch, codes, crossed, needs, place

_FEW, _TWO_OR_THREE = ((2, 3), (2, 4), (3, 5)), ((2, 2), (2, 3), (2, 3))
_SOME, _MANY = ((2, 4), (2, 7), (3, 10)), ((6, 8), (10, 12), (14, 20))


def _fixed(terms, **levels):
    def choose(study):
        study.fixed = terms.split()
        study.factors = {name: study.count(*ranges) for name, ranges in levels.items()}

    return choose


FIXED = {
    "none": (1, _fixed("")),
    "one factor": (4, _fixed("a", a=_SOME)),
    "two factors": (1, _fixed("a b", a=_FEW, b=_FEW)),
    "interaction": (3, _fixed("a b a:b", a=_TWO_OR_THREE, b=_FEW)),
    "three factors": (
        0.5,
        _fixed("a b c a:b a:c b:c a:b:c", a=_TWO_OR_THREE, b=_TWO_OR_THREE, c=[(2, 2)] * 3),
    ),
    "many fixed sites": (0.7, _fixed("a b", a=_TWO_OR_THREE, b=_MANY)),
    "interaction with many sites": (0.5, _fixed("a b a:b", a=[(2, 2)] * 3, b=_MANY)),
    "covariate": (1, _fixed("I(x)")),
    "factor and covariate": (1.5, _fixed("a I(x)", a=_FEW)),
    "separate slopes": (1, _fixed("a I(x) a:I(x)", a=_FEW)),
    "curve": (0.5, _fixed("a I(x) I(x^2)", a=_TWO_OR_THREE)),
    "many levels": (0, _fixed("a", a=_MANY)),
    "two in each of many sets": (
        0,
        _fixed("a b", a=[(2, 2)] * 3, b=[(20, 20), (30, 30), (40, 40)]),
    ),
}


def _lay_out(study, table, *rows, x_varies_by=None):
    """Each of `rows` is a batch of random intercepts."""
    study.table = table
    for row in rows:
        study.batches.append(Batch(row, tuple(row.split(":"))))
        study.others.append(f"(1 | {row})")
    if study.has_covariate:
        level = codes(table, *(x_varies_by or table.columns))
        table["z"] = study.rng.normal(size=level.max() + 1)[level]


def _label(table, name, *within):
    """Give units labels of their own, where they were numbered afresh within other columns."""
    table[name] = [f"{name}{code:03}" for code in codes(table, *within, name)]
    return table


def _replicates(study, *ranges):
    """A study with few treatments gets more of them."""
    cells = np.prod([*study.factors.values(), 1])
    return study.count(*ranges) * (3 if cells == 1 else 1) + 2 * study.has_covariate


def _independent(study):
    _lay_out(study, crossed(**study.factors, rep=_replicates(study, (2, 4), (4, 7), (8, 15))))


def _unreplicated(study):
    _lay_out(study, crossed(**study.factors))


def _blocks(study):
    blocks, reps = study.count((3, 4), (5, 8), (10, 20)), study.count((1, 1), (1, 2), (1, 2))
    reps += 0 if study.factors else 2
    _lay_out(study, crossed(block=blocks, **study.factors, rep=reps), "block")


def _blocks_by_treatments(study):
    needs(study.factors)
    table = crossed(block=study.count((3, 4), (5, 7), (8, 14)), **study.factors, rep=2)
    _lay_out(study, table, "block", "a:block")


def _incomplete_blocks(study):
    needs(list(study.factors) == ["a"] and study.factors["a"] >= 4)
    table = crossed(rep=study.count((3, 3), (4, 5), (6, 8)), a=study.factors["a"])
    order = np.concatenate([study.rng.permutation(study.factors["a"]) for _ in set(table["rep"])])
    table["block"] = order % (study.factors["a"] // 2)
    _lay_out(study, _label(table, "block", "rep"), "block")


def _pens(study):
    pens, animals = _replicates(study, (2, 3), (3, 5), (6, 8)), study.count((2, 3), (2, 5), (3, 5))
    table = crossed(**study.factors, pen=pens, rep=animals)
    _lay_out(study, _label(table, "pen", *study.factors), "pen")


def _pens_in_farms(study):
    table = crossed(**study.factors, farm=_replicates(study, (2, 3), (3, 4), (5, 7)), pen=2, rep=2)
    _lay_out(study, _label(_label(table, "farm", *study.factors), "pen", "farm"), "farm", "pen")


def _split_plot(study):
    needs(len(study.factors) > 1)
    table = crossed(block=study.count((3, 3), (4, 5), (6, 8)), **study.factors)
    _lay_out(study, table, "block", "a:block")


def _visits(study):
    """`a` is between patients, `b` is the visit if there is one, and x is a baseline."""
    needs("c" not in study.factors and study.factors.get("b", 0) <= 8)
    arms = {name: count for name, count in study.factors.items() if name == "a"}
    patients = -(-study.count((8, 12), (14, 24), (30, 50)) // arms.get("a", 1))
    visits = study.factors.get("b") or study.count((3, 4), (3, 6), (4, 6))
    table = _label(crossed(**arms, id=max(patients, 3), b=visits), "id", *arms)
    _lay_out(study, table, "id", x_varies_by=["id"])


def _subjects_by_items(study):
    """Each item has one treatment."""
    cells = int(np.prod([*study.factors.values(), 1]))
    items = max(2, study.count((4, 6), (8, 10), (12, 16)) // cells)
    table = crossed(subject=study.count((4, 5), (6, 10), (12, 16)), **study.factors, item=items)
    _lay_out(study, _label(table, "item", *study.factors), "subject", "item")


def _gauge(study):
    needs(not study.fixed)
    sizes = {"part": ((4, 5), (8, 10), (12, 20)), "operator": ((2, 3), (3, 3), (3, 5))}
    table = crossed(**{name: study.count(*ranges) for name, ranges in sizes.items()}, rep=2)
    _lay_out(study, table, "part", "operator", "part:operator")


def _slopes(bar, correlation):
    def lay_out(study):
        needs(study.has_covariate)
        units = -(-study.count((6, 8), (10, 16), (20, 30)) // study.factors.get("a", 1))
        table = crossed(**study.factors, g=max(units, 3), rep=study.count((4, 5), (4, 8), (5, 8)))
        study.table = _label(table, "g", *study.factors).assign(z=place(table, "rep"))
        shares = {"level": correlation, "slope": np.sqrt(1 - correlation**2)}

        def loadings(table):
            return {name: share * table["z"].to_numpy() for name, share in shares.items()}

        study.batches += [Batch("g", ("g",)), Batch("x|g", ("g",), loadings)]
        study.others.append(f"(I(x) {bar} g)")
        if correlation:
            study.leave_out("Classical")

    return lay_out


def _factor_slopes(study):
    """The first level of `a` varies between subjects more than the rest."""
    needs(2 <= (count := study.factors.get("a", 0)) <= 4)
    reps = 1 if "b" in study.factors else study.count((2, 3), (3, 4), (3, 5))
    _lay_out(study, crossed(g=study.count((6, 8), (10, 14), (16, 24)), **study.factors, rep=reps))
    sds = np.append(np.ones(count - 2), 2.0)
    contrasts = linalg.helmert(count).T[::-1] * sds / np.sqrt(np.mean(sds**2))

    def loadings(table):
        return dict(enumerate(contrasts[place(table, "a")].T))

    study.batches += [Batch("g", ("g",)), Batch("a|g", ("g",), loadings)]
    study.others.append("(a | g)")
    study.leave_out("Classical")


def _field(study):
    """The treatments are in a random order along each row of plots."""
    needs(study.family.name == "gaussian" and np.prod([*study.factors.values(), 1]) >= 4)
    table = crossed(rep=study.count((4, 4), (5, 6), (7, 9)), **study.factors)
    table["row"] = place(table, "rep")
    table["column"] = pd.Series(study.rng.random(len(table))).groupby(table["row"]).rank()
    _lay_out(study, table)


LAYOUTS = {
    "independent rows": (3, _independent),
    "blocks": (3, _blocks),
    "blocks by treatments": (1, _blocks_by_treatments),
    "incomplete blocks": (4, _incomplete_blocks),
    "pens": (2, _pens),
    "pens in farms": (0.7, _pens_in_farms),
    "split plot": (5, _split_plot),
    "visits": (5, _visits),
    "subjects by items": (1, _subjects_by_items),
    "gauge": (10, _gauge),
    "correlated slopes": (3, _slopes("|", 0.5)),
    "independent slopes": (2, _slopes("||", 0.0)),
    "factor slopes": (1.5, _factor_slopes),
    "field": (3, _field),
    "one row a cell": (0, _unreplicated),
}


def _keep(study, chance):
    """Each row stays with its chance, but every cell and every level of a column keeps some."""
    table = study.table
    is_kept = study.rng.random(len(table)) < chance
    columns = [list(study.factors), *([name] for name in table.select_dtypes(exclude="number"))]
    for names in filter(None, columns):
        level = codes(table, *names)
        least = (1 + 2 * ("a:I(x)" in study.fixed)) if names == list(study.factors) else 1
        for code in np.flatnonzero(np.bincount(level, is_kept) < least):
            is_kept[study.rng.permutation(np.flatnonzero(level == code))[:least]] = True
    study.table = table[is_kept].reset_index(drop=True)


def _unequal(study):
    needs(study.factors)
    _keep(study, np.where(place(study.table, "a") == 0, 0.35, 1))


def _confounded(study):
    """The first level of `a` is mostly at one end of another factor, a block or the covariate."""
    table = study.table
    needs(study.factors and (others := [name for name in ("z", "b", "block") if name in table]))
    is_high = table[others[0]].rank(pct=True) > 0.5
    _keep(study, np.where(is_high == (place(table, "a") == 0), 1, 0.3))


def _empty_cell(study):
    needs(len(study.factors) == 2 and sum(study.factors.values()) > 4)
    is_last = [place(study.table, name) == count - 1 for name, count in study.factors.items()]
    study.table = study.table[~np.all(is_last, axis=0)].reset_index(drop=True)


def _dropout(study):
    """The lower a patient's last value, the likelier they are to leave: missing at random."""
    needs(study.traits["layout"] == "visits" and study.family.is_linear)

    def observed(rng, data):
        last = (data["y"] - study.fixed_part(data)) / study.unit
        leaves = pd.Series(rng.random(len(data)) < special.expit(-2.3 - 0.5 * last.clip(-3, 3)))
        return (leaves.groupby(data["id"]).cumsum() - leaves == 0).to_numpy()

    study.observed = observed


ALLOCATIONS = {
    "balanced": (4, lambda study: None),
    "rows lost": (2, lambda study: _keep(study, 0.83)),
    "unequal groups": (1.5, _unequal),
    "confounded": (2, _confounded),
    "empty cell": (1, _empty_cell),
    "dropout": (3, _dropout),
}
