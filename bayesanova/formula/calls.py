"""The calls that a formula may hold, and the arithmetic of its response and covariates."""

from dataclasses import replace

from bayesanova import limits
from bayesanova.errors import AnovaError, LimitError, listed
from bayesanova.formula.syntax import FUNCTIONS, OPERATORS, Expression

FACTOR_CALLS = ("C", "factor", "as.factor")
COVARIANCE_CALLS = ("us", "cs", "csh", "ar1", "ar1h", "sp_exp")
_ARITHMETIC_CALLS = ("I", "scale", *FUNCTIONS)


def as_response(tree: Expression) -> Expression:
    if tree.kind == "operator" and tree.head == "|":
        successes, call = tree.arguments
        if (call.kind, call.head) != ("call", "trials"):
            raise AnovaError("Only trials() can follow a '|' in the response: y | trials(n) ~ a.")
        failures = Expression("operator", "-", (only_argument(call), successes))
        tree = Expression("call", "cbind", (successes, failures))
    if tree.kind == "call" and tree.head == "cbind":
        if len(tree.arguments) != 2:
            raise AnovaError(
                "cbind() takes two columns: the successes and the failures. For several responses "
                "use ba.anova_many."
            )
        return replace(tree, arguments=tuple(map(as_number, tree.arguments)))
    return as_number(tree)


def as_number(tree: Expression) -> Expression:
    expression = as_arithmetic(tree)
    if not expression.columns:
        raise AnovaError(f"'{expression}' in the formula names no column.")
    return expression


def as_arithmetic(tree: Expression, depth: int = 0) -> Expression:
    """The tree without its I() wrappers, once it is known to hold only arithmetic."""
    if depth > limits.EXPRESSION_STEPS:
        raise LimitError(
            f"An expression in the formula has more than {limits.EXPRESSION_STEPS} steps, which "
            "is the limit. Compute it as a column of the table."
        )
    if tree.kind == "call" and tree.head == "exp" and tree.arguments[0].head == "|":
        raise AnovaError(
            "For residuals that are correlated by distance, write sp_exp(x, y | unit)."
        )
    if tree.kind == "operator" and tree.head not in OPERATORS:
        raise AnovaError(f"'{tree.head}' is not arithmetic. Only + - * / and ^ can be used there.")
    if tree.kind == "call":
        if tree.head not in _ARITHMETIC_CALLS:
            raise _unsupported(tree.head)
        only_argument(tree)
    arguments = tuple(as_arithmetic(argument, depth + 1) for argument in tree.arguments)
    is_wrapper = tree.kind == "call" and tree.head == "I"
    return arguments[0] if is_wrapper else replace(tree, arguments=arguments)


def only_argument(call: Expression) -> Expression:
    if len(call.arguments) != 1:
        raise AnovaError(f"{call.head}() takes one argument here, and has {len(call.arguments)}.")
    return call.arguments[0]


def _unsupported(function: str) -> AnovaError:
    if function in COVARIANCE_CALLS:
        return AnovaError(
            f"{function}() can only be added to the other terms, as in y ~ a + "
            f"{function}(time | unit). For a field's rows and columns write sp_exp(row, column), "
            "and for a group's effects at each site (0 + site | g)."
        )
    if function in (*FACTOR_CALLS, "offset", "Error", "cbind", "poly", "trials"):
        return AnovaError(f"{function}() cannot be used at that place in the formula.")
    others = ("poly", "offset", "cbind", "trials", "Error")
    known = listed((*FACTOR_CALLS[:2], *_ARITHMETIC_CALLS, *others, *COVARIANCE_CALLS), 30)
    return AnovaError(
        f"{function}() is not supported in a formula. Compute it as a column of the table. "
        f"Supported: {known}."
    )


def poly_degrees(call: Expression) -> list[Expression]:
    """`poly(x, 3)` as its three polynomials."""
    argument, degree, *rest = (*call.arguments, Expression("number", "1"))
    highest = float(degree.head) if degree.kind == "number" else 0.0
    if len(rest) > 1 or highest < 1 or not highest.is_integer():
        raise AnovaError("poly() takes one covariate and a whole number, as in poly(x, 3).")
    if highest > limits.POLYNOMIAL_DEGREE:
        raise LimitError(f"The degree of poly() is limited to {limits.POLYNOMIAL_DEGREE}.")
    numbers = (Expression("number", str(k + 1)) for k in range(int(highest)))
    return [replace(call, arguments=(as_number(argument), number)) for number in numbers]
