"""The kinds of parameter that a family can have: their priors, and their unconstrained forms.

Methods take and give arrays with a parameter's numbers on the first axis, even if it has only one.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.model.parameters import ParameterBlock


class Number(NamedTuple):
    """How one number follows from an unconstrained u, and its prior, as the sweep reads them.

    Where `sign` is 0 the number is u, which is normal with the mean `alpha` and the precision
    `rate`. Otherwise it is `floor + sign * exp(u)`, plus the number `follows` places away if that
    is not 0, and `exp(power * u)` is Gamma(`alpha`, `rate`).
    """

    alpha: float
    rate: float
    power: float = 1.0
    floor: float = 0.0
    sign: float = 1.0
    follows: int = 0


class OwnParameter(ABC):
    """One number, or a vector with `labels`. `start` is where a search or a chain begins."""

    name: str
    start: Any
    labels: tuple[str, ...] | None

    @property
    def size(self) -> int:
        return self.block.size

    @property
    @abstractmethod
    def block(self) -> ParameterBlock: ...

    @property
    @abstractmethod
    def numbers(self) -> list[Number]: ...

    @abstractmethod
    def constrain(self, u: Floats) -> Floats: ...

    @abstractmethod
    def unconstrain(self, values: Floats) -> Floats: ...

    @abstractmethod
    def pymc(self, pm: Any) -> Any:
        """Add it to the PyMC model, under its name."""

    def free_variables(self, draws: Floats) -> dict[str, Floats]:
        """The PyMC model's other variables for it, from its draws as a trace has them."""
        return {}

    @property
    @abstractmethod
    def raw_in_words(self) -> str:
        """The quantity that has the prior."""

    @property
    @abstractmethod
    def prior_in_words(self) -> str: ...


@dataclass(frozen=True)
class Parameter(OwnParameter):
    """One positive number, with a Gamma(`alpha`, `rate`) prior on `(value - floor)**power`."""

    name: str
    alpha: float
    rate: float
    power: float = 1.0
    floor: float = 0.0
    start: float = 4.0
    labels = None

    @property
    def block(self) -> ParameterBlock:
        return ParameterBlock(self.name, "positive", self)

    @property
    def numbers(self) -> list[Number]:
        return [Number(self.alpha, self.rate, self.power, self.floor)]

    def constrain(self, u: Floats) -> Floats:
        return self.floor + np.exp(u)

    def unconstrain(self, values: Floats) -> Floats:
        return np.log(values - self.floor)

    def pymc(self, pm: Any) -> Any:
        raw = pm.Gamma(f"{self.name}_raw", self.alpha, self.rate)
        return pm.Deterministic(self.name, self.floor + raw ** (1 / self.power))

    def free_variables(self, draws: Floats) -> dict[str, Floats]:
        return {f"{self.name}_raw": (draws - self.floor) ** self.power}

    @property
    def raw_in_words(self) -> str:
        rise = f"({self.name} − {self.floor:g})" if self.floor else self.name
        return rise if self.power == 1 else f"{rise}^{self.power:g}"

    @property
    def prior_in_words(self) -> str:
        return f"Gamma({self.alpha:g}, rate {self.rate:.3g})"


@dataclass(frozen=True)
class Thresholds(OwnParameter):
    """Increasing numbers on both sides of one more, which is pinned at zero and left out.

    The gaps between neighbours are Gamma(`alpha`, `rate`). The sides are those of `start`.
    """

    name: str
    labels: tuple[str, ...]
    start: tuple[float, ...]
    alpha: float
    rate: float

    @property
    def block(self) -> ParameterBlock:
        return ParameterBlock(self.name, "ordered", self, self.labels)

    @property
    def numbers(self) -> list[Number]:
        signs = np.sign(self.start).astype(int).tolist()
        nearest = (signs.count(-1) - 1, signs.count(-1))
        return [
            Number(self.alpha, self.rate, sign=sign, follows=0 if k in nearest else -sign)
            for k, sign in enumerate(signs)
        ]

    @cached_property
    def _sums(self) -> Floats:
        """The matrix that takes the gaps to the thresholds."""
        is_below, lower = np.array(self.start) < 0, np.tri(self.size)
        return np.asarray(lower * ~is_below - lower.T * is_below)

    def constrain(self, u: Floats) -> Floats:
        return np.tensordot(self._sums, np.exp(u), 1)

    def unconstrain(self, values: Floats) -> Floats:
        return np.log(np.tensordot(np.linalg.inv(self._sums), values, 1))

    def pymc(self, pm: Any) -> Any:
        dims = self.block.dims
        gaps = pm.Gamma(f"{self.name}_raw", self.alpha, self.rate, dims=dims)
        return pm.Deterministic(self.name, (self._sums * gaps).sum(axis=1), dims=dims)

    def free_variables(self, draws: Floats) -> dict[str, Floats]:
        return {f"{self.name}_raw": np.exp(self.unconstrain(draws.T)).T}

    @property
    def raw_in_words(self) -> str:
        return "each gap between thresholds"

    @property
    def prior_in_words(self) -> str:
        return f"Gamma({self.alpha:g}, rate {self.rate:.3g})"
