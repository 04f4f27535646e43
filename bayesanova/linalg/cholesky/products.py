"""The cross-products M'WM of a model matrix, on the pattern of its blocked Cholesky factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.linalg.blocks import Block, sums_all
from bayesanova.linalg.cholesky.pattern import Coupling, Pattern
from bayesanova.linalg.span import cross_product

# Up to this many products of a row's entries, one pass over them all beats one for each pair.
_ONE_PASS = 200_000


def gram_of(blocks: Sequence[Block], weights: Floats) -> Floats:
    """M'WM as a dense array."""
    if len(weights) * len(blocks) ** 2 > _ONE_PASS:
        if len(blocks) < 5 and all(block.levels == 1 for block in blocks):
            weighted = (weights if a.values is None else weights * a.values for a in blocks)
            return np.array([sums_all(blocks, column) for column in weighted])
        square = cross_product(blocks, blocks, weights)
        return square if isinstance(square, np.ndarray) else np.asarray(square.toarray(order="C"))
    columns = np.empty((len(blocks), len(weights)), dtype=np.intp)
    values, width = np.ones(columns.shape), 0
    for k, block in enumerate(blocks):
        columns[k] = block.codes + width
        if block.values is not None:
            values[k] = block.values
        width += block.levels
    pairs = Block(((columns * width)[:, None] + columns).ravel(), width**2)
    return pairs.sums(((values * weights)[:, None] * values).ravel()).reshape(width, width)


def turn_columns(vectors: Floats, columns: slice, turn: Floats) -> None:
    """Mix equal blocks of columns in place, so that block b becomes Σ block a × turn[a, b]."""
    part = vectors[:, columns]
    shape = (len(part), len(turn), part.shape[1] // len(turn))
    vectors[:, columns] = (turn.T @ part.reshape(shape)).reshape(part.shape)


@dataclass(frozen=True, eq=False)
class Products:
    """M'WM on a pattern: `chain[k, l]` by level of k, `edges[k]` by entry, and `dense`."""

    pattern: Pattern
    chain: dict[tuple[int, int], Floats]
    edges: list[Floats]
    dense: Floats

    @classmethod
    def of(cls, pattern: Pattern, blocks: Sequence[Block], weights: Floats) -> Self:
        """Sum over the rows within each finest level, and from there over the levels."""
        depth, others = pattern.depth, blocks[pattern.depth :]
        chain, edges = {}, []
        # Blocks of plain indicators share their sums.
        by_level: dict[tuple[int, int], Floats] = {}
        by_entry: dict[int, Floats] = {}
        for k, block in enumerate(blocks[:depth]):
            weighted = weights if block.values is None else weights * block.values
            for m in range(k, depth):
                if (key := (id(block.values), id(blocks[m].values))) not in by_level:
                    by_level[key] = blocks[0]._replace(values=blocks[m].values).sums(weighted)
                chain[k, m] = pattern.levels[0, k].sums(by_level[key])
            if id(block.values) not in by_entry:
                entries = by_entry[id(block.values)] = np.zeros(len(pattern.edges[0].rows))
                for slots, other in zip(pattern.slots, others, strict=True):
                    part = weighted if other.values is None else weighted * other.values
                    np.add.at(entries, slots, part)
            edges.append(pattern.entries[0, k].sums(by_entry[id(block.values)]))
        return cls(pattern, chain, edges, gram_of(others, weights))

    def turned(self, first: int, turn: Floats) -> Self:
        """The products after `turn_columns` on the blocks of one grouping from `first` on."""
        pattern, own = self.pattern, range(first, first + len(turn))
        chain, edges, dense = dict(self.chain), list(self.edges), self.dense
        if first >= pattern.depth:
            columns = slice(pattern.within_dense(own[0]).start, pattern.within_dense(own[-1]).stop)
            for _ in range(2):
                dense = dense.T.copy()
                turn_columns(dense, columns, turn)
            for k, edge in enumerate(self.edges):
                places = np.stack([pattern.entries_in(k, m) for m in own])
                edges[k] = edge.copy()
                edges[k][places] = turn.T @ edge[places]
            return type(self)(pattern, chain, edges, dense)
        edges[first : own.stop] = turn.T @ np.stack(edges[first : own.stop])
        for other in range(pattern.depth):
            if other not in own:
                keys = [(min(k, other), max(k, other)) for k in own]
                chain.update(
                    zip(keys, turn.T @ np.stack([chain[key] for key in keys]), strict=True)
                )
        keys = [(min(a, b), max(a, b)) for a in own for b in own]
        mixed = np.kron(turn, turn).T @ np.stack([chain[key] for key in keys])
        chain.update(zip(keys, mixed, strict=True))
        return type(self)(pattern, chain, edges, dense)

    @cached_property
    def _links(self) -> list[list[Coupling]]:
        return [self.pattern.links(k, self.chain, edge) for k, edge in enumerate(self.edges)]

    def times(self, vectors: Floats) -> Floats:
        """Each row of a matrix times M'WM."""
        pattern = self.pattern
        result = np.empty(vectors.shape)
        result[:, pattern.dense] = vectors[:, pattern.dense] @ self.dense
        for k, own in enumerate(pattern.slices[: pattern.depth]):
            np.multiply(self.chain[k, k], vectors[:, own], out=result[:, own])
        for own, links in zip(pattern.slices, self._links, strict=False):
            for link in links:
                result[:, own] += link.inwards(vectors[:, link.columns])
                result[:, link.columns] += link.outwards(vectors[:, own])
        return result
