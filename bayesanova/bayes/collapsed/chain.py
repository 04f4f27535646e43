"""What the driver asks of a kernel."""

from typing import NamedTuple, Protocol

from numpy.random import Generator

from bayesanova.arrays import Floats


class Chunk(NamedTuple):
    """Consecutive draws of one chain.

    parameters:   draws × (a sigma for each table row, the pooled scale, the family's shape, and
                  then the correlations). What the model lacks is NaN or zero.
    coefficients: the design's coefficients × draws.
    """

    parameters: Floats
    coefficients: Floats


class Chain(Protocol):
    def warm_up(self, sweeps: int) -> None:
        """Move on without keeping anything. It may be called several times."""

    def draw(self, count: int) -> Chunk: ...


class Kernel(Protocol):
    """`cost` is a rough number of nanoseconds a draw; it sizes the chunks and the cap.

    `warm_up` is the fewest sweeps in which a chain forgets its start.
    """

    cost: float
    warm_up: int

    def chain(self, rng: Generator) -> Chain: ...
