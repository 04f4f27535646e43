"""The commands and their options."""

from argparse import ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter
from typing import Any, NoReturn

from bayesanova import __version__
from bayesanova.cli import commands, values
from bayesanova.errors import AnovaError
from bayesanova.io import datasets
from bayesanova.model.families import FAMILIES
from bayesanova.tables.export import FORMATS

_EXAMPLES = """examples:
  bayesanova demo
  bayesanova fit oats.csv "yield ~ variety + (1 | block)" --plot oats.png
  bayesanova table trial.xlsx "y ~ treat / patch" --sheet 2 --format csv

'bayesanova COMMAND --help' lists a command's options."""


class _CommandParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized") and {"~", "+", "*"} & set(message.split()):
            message += ". Put the whole formula within quotes"
        raise AnovaError(f"{message.rstrip('.')}. See '{self.prog} --help'.")


def build_parser() -> ArgumentParser:
    """The parser. What it returns has the command's function as `run`."""
    parser = _CommandParser(
        prog="bayesanova",
        description="Bayesian hierarchical ANOVA, beside the classical table and REML.",
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bayesanova {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    parser.set_defaults(commands=subparsers.choices)
    for run, summary, *groups in (
        (commands.demo, "fit a bundled data set and draw its display", _demo, *_BAYESIAN),
        (
            commands.fit,
            "the Bayesian table, with its cross-check",
            _data,
            _wide,
            _model,
            *_BAYESIAN,
        ),
        (commands.design, "show how a formula is read, without fitting", _data, _wide, _model),
        (
            commands.table,
            "the classical table, with error terms",
            _data,
            _wide,
            _table,
            *_QUESTIONS,
        ),
        (commands.reml, "a mixed model by REML or ML", _data, _wide, _model, _reml, *_QUESTIONS),
        (commands.bayes_factors, "Bayes factors, as in JASP", _data, _wide, _bayes_factors),
        (commands.many, "one design and many responses", _data, _model, _many, _sampling),
        (commands.power, "power and precision of a planned study", _power),
    ):
        name = run.__name__.replace("_", "-")
        command = subparsers.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        for add_options in groups:
            add_options(command)
        command.add_argument(
            "--format",
            choices=list(FORMATS),
            default="table",
            help="any but 'table' prints the main table alone, and notes to standard error",
        )
    return parser


def _demo(command: ArgumentParser) -> None:
    choices = ", ".join(datasets.names())
    command.add_argument("name", nargs="?", default="oats", metavar="NAME", help=choices)
    command.add_argument("--list", action="store_true", help="describe the bundled data sets")
    command.set_defaults(seed=1)


def _data(command: ArgumentParser) -> None:
    add: Any = command.add_argument
    add(
        "data",
        metavar="DATA",
        help="a CSV, xlsx, Parquet, SPSS, Stata or SAS file, or - for standard input",
    )
    add("formula", metavar="FORMULA", help='within quotes, such as "y ~ treat + (1 | block)"')
    add = command.add_argument_group("reading the data").add_argument
    add(
        "--sheet",
        help="a workbook's sheet or a SAS transport file's member, by name or by position from 1",
    )
    add("--missing", **_list("MARKS"), help="marks of a missing value, in place of NA and #N/A")
    add("--decimal", choices=["point", "comma"], help="where 1,234 or 1.234 could mean either")


def _wide(command: ArgumentParser) -> None:
    add = command.add_argument_group("a table with a column for each condition").add_argument
    add("--wide", **_list("COLUMNS"), help="stack these as the response: names, or such as 'rt_*'")
    add(
        "--factors",
        **_list("FACTORS"),
        help="what the parts of a name such as beer_pos stand for, or with levels: month=2,4,8",
    )
    add("--sep", metavar="TEXT", help="what stands between those parts; _ by default")
    add("--unit", metavar="NAME", help="numbers the rows, unless DATA has it; subject by default")


def _roles(add: Any) -> None:
    add("--random", **_list("FACTORS"), help="more random factors; '[]' makes bare terms fixed")


def _rows_and_roles(add: Any) -> None:
    _roles(add)
    add("--frequencies", metavar="COLUMN", help="how many rows each row stands for")


def _linear(add: Any) -> None:
    _rows_and_roles(add)
    add("--untreated", **_list("LABELS"), help="controls at a dose that the treatments also have")
    add("--weights", metavar="COLUMN", help="a row of weight w has 1/w of the residual variance")


def _model(command: ArgumentParser) -> None:
    add = command.add_argument_group("the model").add_argument
    add("--family", default="gaussian", help=f"one of {', '.join(FAMILIES)}; gaussian by default")
    add("--event", metavar="LABEL", help="the label of a binomial response that counts as 1")
    add("--levels", **_list("LABELS"), help="the categories of an ordinal response, lowest first")
    add("--zero-inflation", metavar="TERMS", help="extra zeros in counts: 1, or fixed terms")
    _linear(add)


def _sampling(command: ArgumentParser) -> None:
    add = command.add_argument_group("priors and sampling").add_argument
    add(
        "--prior",
        "--priors",
        action="append",
        type=values.prior,
        metavar="[ROW=]PRIOR",
        help="such as 'HalfCauchy(25)' for all batches, or 'block=HalfNormal(10)'; may be repeated",
    )
    _sigma_by(add)
    add("--draws", type=values.whole(1), metavar="N", help="a chain; by default, until converged")
    add("--chains", type=values.whole(1), metavar="N", help="4 by default")
    add("--seed", type=values.whole(0), default=command.get_default("seed"), metavar="N")
    add(
        "--s", choices=["marginal", "projected", "plain"], help="the kind of s; marginal by default"
    )
    add("--progress", action=BooleanOptionalAction, help="by default, for long work in a terminal")


def _fit(command: ArgumentParser) -> None:
    add = command.add_argument_group("the fit").add_argument
    add("--sampler", choices=["auto", "collapsed", "nuts"], default="auto")
    add(
        "--cross-check",
        action=BooleanOptionalAction,
        help="the classical table and REML beside the posterior; shown by default",
    )
    add("--pooled", action="store_true", help="shrink fixed terms in means and contrasts too")
    add("--ranks", action="append", metavar="TERM", help="each level's rank and chance of the top")
    add(
        "--finite",
        action="store_true",
        default=None,
        help="s for sigma in --reliability and its kin",
    )
    add("--shares", action="store_true", help="each row's share of the variance")
    _covariance(add)
    add("--plot", type=values.path, metavar="FILE", help="draw the display: .png, .pdf or .svg")
    add("--save", type=values.path, metavar="FILE", help="save the fit as netCDF, for ba.load")


def _estimates(command: ArgumentParser) -> None:
    add = command.add_argument_group("after the table").add_argument
    add("--means", action="append", metavar="TERM", help="marginal or cell means, as a or a:b")
    add("--contrasts", action="append", metavar="TERM", help="differences between all pairs")
    add("--slopes", action="append", metavar="COVARIATE", help="its slope, for each level of --by")
    add("--by", **_list("FACTORS"), help="means, contrasts and slopes within each level of these")
    add(
        "--at",
        action="append",
        type=values.pair,
        metavar="NAME=VALUE",
        help="hold this fixed; repeat it for several values",
    )
    add("--control", metavar="LEVEL", help="contrasts against this level only")
    add(
        "--custom",
        action="append",
        type=values.contrast,
        metavar="poly|NAME=WEIGHTS",
        help="trends over numeric levels, or a contrast such as 'a vs b=a=1,b=-1'",
    )
    add("--interaction", action="store_true", default=None, help="differences of differences")
    add("--slope", metavar="COVARIATE", help="contrasts of the slopes on this")
    add(
        "--adjust",
        metavar="METHOD",
        help="of contrasts and letters: tukey, dunnett, sidak, holm, lsd or none",
    )
    add("--sort", nargs="?", const=True, choices=["ascending", "descending"], help="the means")
    add(
        "--scale",
        metavar="SCALE",
        help="of the means and contrasts: link, response, typical, population, ratio and others",
    )
    add("--coefficients", action="store_true", help="the intercept and slopes")
    add("--check", action="store_true", help="compare the data with simulations from the fit")
    add("--report", type=values.path, metavar="FILE", help="write a self-contained HTML report")


def _measurement(command: ArgumentParser) -> None:
    add = command.add_argument_group("sums and ratios of variances").add_argument
    add("--reliability", metavar="UNIT", help="consistency and agreement, or heritability")
    add(
        "--n",
        action="append",
        type=values.sizes,
        metavar="[FACET=]N",
        help="levels averaged over, such as rater=3, or rater=1,2,4 for a D-study; 1 for one row",
    )
    add("--plot-reliability", type=values.path, metavar="FILE", help="draw the D-study")
    add(
        "--precision", action="store_true", help="repeatability, each batch and the total, with CVs"
    )
    add("--gauge", **_list("PARTS"), help="repeatability and reproducibility of a gauge")
    add("--tolerance", type=values.numbers, metavar="WIDTH", help="for --gauge; or LOW,HIGH")


def _table(command: ArgumentParser) -> None:
    add = command.add_argument_group("the table").add_argument
    _linear(add)
    add("--ss-type", "--type", type=int, choices=[1, 2, 3], default=2, help="2 by default")
    add(
        "--repeated",
        **_list("FACTORS"),
        help="repeated measures, to correct tests for; '[]' for none; by default the data decide",
    )


def _sigma_by(add: Any) -> None:
    add(
        "--sigma-by",
        metavar="COLUMN",
        help="a residual SD for each level of a column or of a:b",
    )


def _covariance(add: Any) -> None:
    add("--residual-covariance", action="store_true", help="the matrix of a term such as us()")
    add("--plot-residual-covariance", type=values.path, metavar="FILE", help="draw it")


def _reml(command: ArgumentParser) -> None:
    add = command.add_argument_group("the fit").add_argument
    add("--method", choices=["reml", "ml"], help="REML by default, for a Gaussian response")
    _sigma_by(add)
    add(
        "--tests",
        nargs="?",
        const="default",
        choices=["default", "kenward-roger", "satterthwaite", "wald"],
        help="tests of the fixed terms, by this method",
    )
    add("--ss-type", "--type", type=int, choices=[2, 3], help="for the tests; 2 by default")
    add("--df", choices=["kenward-roger", "satterthwaite"], help="for all tests and contrasts")
    add("--intervals", action="store_true", help="profile-likelihood intervals of the SDs")
    _covariance(add)


def _bayes_factors(command: ArgumentParser) -> None:
    add = command.add_argument_group("the models and their priors").add_argument
    _rows_and_roles(add)
    add("--models", action="store_true", help="a row for each model, in place of each term")
    add("--r-fixed", type=float, metavar="R", help="the scale for fixed factors; 0.5")
    add("--r-random", type=float, metavar="R", help="the scale for random terms; 1")
    add("--r-covariate", type=float, metavar="R", help="the scale for slopes; 0.354")
    add("--seed", type=values.whole(0), metavar="N", help="by default, every run is the same")


def _many(command: ArgumentParser) -> None:
    command.usage = "%(prog)s DATA FORMULA [options]"
    group = command.add_argument_group(
        "the responses", "The formula has no left side. By default, every other numeric column."
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--responses", nargs="+", metavar="COLUMN", help="names, or patterns such as 'gene*'")
    add("--responses-file", metavar="FILE", help="a second table, with a row for each row of DATA")
    _workers(group.add_argument, "draw the variance shares by source")


def _power(command: ArgumentParser) -> None:
    # Options that take several values would swallow a formula that came after them.
    command.usage = "%(prog)s [LAYOUT ...] FORMULA [options]"
    add: Any = command.add_argument
    add("layouts", nargs="*", metavar="LAYOUT", help="a file with a row for each planned unit")
    add("formula", metavar="FORMULA", help='within quotes, such as "~ treat + (1 | treat:patch)"')
    add = command.add_argument_group("the plan").add_argument
    add(
        "--layout",
        action="append",
        nargs="+",
        type=values.levels,
        metavar="FACTOR=LEVELS",
        help="a full factorial, such as treat=4 patch=5 quadrat=3; repeat it to compare plans",
    )
    truth = command.add_argument_group("what is assumed")
    add = truth.add_mutually_exclusive_group(required=True).add_argument
    add(
        "--sd",
        action="extend",
        nargs="+",
        type=values.named_numbers,
        metavar="ROW=SD",
        help="an SD for each row, Residual included",
    )
    add("--from-fit", metavar="FILE", help="take the SDs, with their uncertainty, from a saved fit")
    add = truth.add_argument
    add(
        "--effects",
        action="append",
        type=values.effects,
        metavar="ROW=VALUES",
        help="a slope, or each level's effect, such as treat=0,0,5,10",
    )
    _roles(add)
    add = command.add_argument_group("the calculation").add_argument
    add("--alpha", type=values.probability, default=0.05, help="the level of each test; 0.05")
    add("--simulations", type=values.whole(1), metavar="N", help="where no exact answer exists")
    add("--widths", action=BooleanOptionalAction, help="the expected width of each s interval")
    add("--seed", type=values.whole(0), metavar="N")
    _workers(add, "draw the power of each row and plan")


def _workers(add: Any, picture: str) -> None:
    add("--n-jobs", "--jobs", type=values.whole(-1), metavar="N", help="workers; -1 for all cores")
    add("--plot", type=values.path, metavar="FILE", help=picture)


def _list(metavar: str) -> dict[str, Any]:
    """An option that takes values between commas, and may be repeated."""
    return {"action": "extend", "type": values.names, "metavar": metavar}


_QUESTIONS = (_estimates, _measurement)
_BAYESIAN = (_sampling, _fit, *_QUESTIONS)
