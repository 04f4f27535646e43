"""What each command does."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesanova as ba
from bayesanova.cli import values
from bayesanova.cli.output import SPELLING, Output, check_outputs, remark, source, write_picture
from bayesanova.errors import AnovaError
from bayesanova.notes import Note
from bayesanova.tables.sections import Section, table_section

if TYPE_CHECKING:
    import pandas as pd

    from bayesanova.api.result import Result


if TYPE_CHECKING:
    import pandas as pd


type Analysed = ba.Fit | ba.ClassicalAnova | ba.MixedModel
# Further tables that the user asked for, by title, each made from the result when its turn comes.
type Extras = dict[str, Callable[[Any], pd.DataFrame]]


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of the named options that have a value, so that the library keeps its defaults."""
    return {name: value for name in names if (value := vars(arguments).get(name)) is not None}


def model_options(arguments: Namespace) -> dict[str, Any]:
    """The options on the data, the model and the sampler, under the library's names."""
    options = given(arguments, "sheet", "missing", "family", "event", "random", "weights")
    options |= given(arguments, "levels", "zero_inflation", "frequencies", "untreated")
    options |= given(arguments, "sigma_by", "sampler", "draws", "chains", "seed", "progress")
    if priors := values.all_priors(vars(arguments).get("prior")):
        options["priors"] = priors
    if vars(arguments).get("wide"):  # `_data` has opened the sheet
        options.pop("sheet", None)
    return options


def _data(arguments: Namespace) -> Any:
    """DATA, made long if it is --wide. The stacked column takes the name of the response."""
    from bayesanova.formula.expansion import read_formula
    from bayesanova.io.read import column_names, open_data
    from bayesanova.io.table import matches

    data, naming = source(arguments.data, arguments.decimal), given(arguments, "unit", "sep")
    if not arguments.wide:
        if stray := given(arguments, "factors") | naming:
            raise AnovaError(f"--{next(iter(stray))} needs --wide COLUMNS.")
        return data
    if not arguments.factors:
        raise AnovaError("--wide needs --factors, the names of what its columns stand for.")
    data = open_data(data, arguments.wide, sheet=arguments.sheet)
    if response := read_formula(arguments.formula).response:
        # In log(rt - baseline), the stacked column is the one that the file lacks.
        held = matches(response.columns, column_names(data))
        naming["response"] = min(response.columns, key=held.__contains__, default="y")
    factors = values.wide_factors(arguments.factors)
    return ba.from_wide(data, arguments.wide, factors, missing=arguments.missing, **naming)


def demo(arguments: Namespace) -> None:
    output = Output(arguments.format)
    if arguments.list:
        _list_datasets(output)
        return
    about = ba.datasets.about(arguments.name)
    arguments.plot = arguments.plot or Path(f"bayesanova-{arguments.name}.png")
    arguments.formula, arguments.family = about.formula, about.family
    check_outputs(arguments)
    output.show([Section(f"Data set '{arguments.name}'", [about.description, about.credit])])
    _fit(arguments, ba.datasets.load(arguments.name), output)


def fit(arguments: Namespace) -> None:
    _fit(arguments, _data(arguments), Output(arguments.format))


def design(arguments: Namespace) -> None:
    data = _data(arguments)
    described = ba.describe(arguments.formula, data, **model_options(arguments))
    output = Output(arguments.format)
    output.export(described.table)
    output.show(described.sections())


def table(arguments: Namespace) -> None:
    extras = _extras(arguments, {})
    data = _data(arguments)
    options = model_options(arguments) | given(arguments, "ss_type", "repeated")
    result = ba.classical_anova(arguments.formula, data, **options)
    output = Output(arguments.format)
    _show(result, result.table, extras, output)
    _show_extras(result, extras, arguments, output)


def reml(arguments: Namespace) -> None:
    own: Extras = {}
    # The printed result has the default tests already.
    is_printed = arguments.tests == "default" and Output(arguments.format).is_for_reading
    if (arguments.tests and not is_printed) or arguments.ss_type:
        method = None if arguments.tests == "default" else arguments.tests
        title = f"Tests of the fixed terms{f', by {method}' if method else ''}"
        own[title] = methodcaller("tests", method, **given(arguments, "ss_type"))
    if arguments.intervals:
        own["Profile-likelihood intervals of the SDs"] = methodcaller("intervals")
    extras = _extras(arguments, own)
    data = _data(arguments)
    options = model_options(arguments) | given(arguments, "method", "df")
    result = ba.mixed_model(arguments.formula, data, **options)
    output = Output(arguments.format)
    _show(result, result.summary(), extras, output)
    _show_extras(result, extras, arguments, output)


def bayes_factors(arguments: Namespace) -> None:
    options = given(arguments, "models", "r_fixed", "r_random", "r_covariate")
    frame = ba.bayes_factors(
        arguments.formula, _data(arguments), **model_options(arguments), **options
    )
    output = Output(arguments.format)
    output.export(frame)
    output.show([table_section(frame, f"Bayes factors: {arguments.formula}")])


def _fit(arguments: Namespace, data: Any, output: Output) -> None:
    own: Extras = {}
    if arguments.cross_check and not output.is_for_reading:
        own["Cross-check"] = methodcaller("cross_check")
    if arguments.shares:
        own["Shares of the variance"] = methodcaller("shares")
    extras = _extras(arguments, own)
    result = ba.anova(arguments.formula, data, **model_options(arguments))
    kind = _kind_of_s(arguments)
    _show(result, result.summary(**kind), extras, output, **kind)
    # Saved first, so that a slip in a later option does not cost the draws.
    if arguments.save:
        result.save(arguments.save)
        remark(f"Wrote {arguments.save}")
    if output.is_for_reading and arguments.cross_check is not False:
        output.show(_cross_check(result))
    _show_extras(result, extras, arguments, output)
    if arguments.plot:
        write_picture(arguments.plot, partial(result.plot, **kind))


def _kind_of_s(arguments: Namespace) -> dict[str, Any]:
    return {} if arguments.s is None else {"finite": arguments.s}


def _cross_check(result: ba.Fit) -> list[Section]:
    from bayesanova.api.cross_check import cross_check_sections

    try:
        return cross_check_sections(result.model, result.cross_check())
    except AnovaError as error:
        return [Section(notes=[Note("no-cross-check", f"The cross-check is left out. {error}")])]


_OF_CONTRASTS = ("ratio", "whole_link", "whole_ratio")
# Each question's flag, with the options that its method takes.
_TAKES = {
    "coefficients": ("pooled",),
    "means": ("by", "at", "scale", "adjust", "sort", "pooled"),
    "slopes": ("by", "at", "pooled"),
    "contrasts": (
        "by",
        "at",
        "scale",
        "control",
        "custom",
        "interaction",
        "slope",
        "adjust",
        "pooled",
    ),
    "ranks": ("by", "at", "scale", "pooled"),
    "reliability": ("n", "finite"),
    "precision": ("finite",),
    "gauge": ("tolerance", "finite"),
}


def _question_options(arguments: Namespace) -> dict[str, Any]:
    """The options of the questions as the library takes them, if some question takes each."""
    options = given(arguments, *(name for names in _TAKES.values() for name in names))
    options = {name: value for name, value in options.items() if value is not False}
    for name in options:
        takers = [flag for flag, own in _TAKES.items() if name in own and flag in arguments]
        if not any(vars(arguments)[flag] for flag in takers):
            raise AnovaError(f"--{name} needs {' or '.join(f'--{flag}' for flag in takers)}.")
    if arguments.plot_reliability and not arguments.reliability:
        raise AnovaError("--plot-reliability needs --reliability.")
    if pairs := options.get("at"):
        options["at"] = {name: [v for key, v in pairs if key == name] for name, _ in pairs}
    if custom := options.get("custom"):
        if "poly" in custom and len(custom) > 1:
            raise AnovaError("--custom poly stands alone.")
        options["custom"] = "poly" if "poly" in custom else values.once("custom", custom)
    if "n" in options:
        n = values.once("n", options["n"])
        if None in n and len(n) > 1:
            raise AnovaError("Name the facet in every --n, as in --n rater=3.")
        options["n"] = n.get(None, n)
    return options


def _extras(arguments: Namespace, own: Extras) -> Extras:
    """The further tables, with their options checked before anything is fitted."""
    options, extras = _question_options(arguments), dict(own)
    if vars(arguments).get("residual_covariance"):
        extras["Residual covariance"] = methodcaller("residual_covariance")
    for flag, takes in _TAKES.items():
        chosen = {name: options[name] for name in takes if name in options}
        # What only contrasts can do leaves the means beside them as they would be.
        if flag in ("means", "ranks") and chosen.get("scale") in _OF_CONTRASTS:
            del chosen["scale"]
        if flag == "means" and arguments.contrasts and (arguments.control or arguments.custom):
            chosen.pop("adjust", None)
        asked = vars(arguments).get(flag) or []
        if asked is True:
            extras[flag.capitalize()] = methodcaller(flag, **chosen)
            continue
        if flag == "gauge" and asked:
            extras[f"Gauge of {', '.join(asked)}"] = methodcaller(flag, asked, **chosen)
            continue
        for term in [asked] if isinstance(asked, str) else asked:
            extras[f"{flag.capitalize()} of {term}"] = methodcaller(flag, term, **chosen)
    if len(extras) > 1 and arguments.format != "table":
        raise AnovaError(
            f"--format {arguments.format} prints one table, but {len(extras)} are asked for. "
            "Run the command once for each."
        )
    return extras


def _show(result: Result, main: pd.DataFrame, extras: Extras, output: Output, **kind: Any) -> None:
    """Print the result. For a program, a further table takes the place of the main one."""
    if not extras:
        output.export(main)
    notes = (*result.notes, *main.attrs.get("notes", ()))
    output.show(result.sections(**kind) if output.is_for_reading else [Section(notes=notes)])


def _show_extras(result: Analysed, extras: Extras, arguments: Namespace, output: Output) -> None:
    for title, make in extras.items():
        frame = make(result)
        output.export(frame)
        output.show([table_section(frame, title)])
    if arguments.plot_reliability:
        options = _question_options(arguments)
        chosen = {name: options[name] for name in _TAKES["reliability"] if name in options}
        draw = partial(result.plot_reliability, arguments.reliability, **chosen)
        write_picture(arguments.plot_reliability, draw)
    if path := vars(arguments).get("plot_residual_covariance"):
        assert isinstance(result, ba.Fit | ba.MixedModel)
        write_picture(path, result.plot_residual_covariance)
    if arguments.check:
        output.show(result.check().sections())
    if arguments.report:
        result.report(arguments.report)
        remark(f"Wrote {arguments.report}")


def _list_datasets(output: Output) -> None:
    import pandas as pd

    catalogue = {name: ba.datasets.about(name) for name in ba.datasets.names()}
    facts = ["description", "formula", "family", "credit"]
    rows = [[getattr(about, fact) for fact in facts] for about in catalogue.values()]
    output.export(pd.DataFrame(rows, pd.Index(list(catalogue), name="name"), facts))
    output.show(
        Section(name, [f"  {about.description}", f"  {about.formula}", f"  {about.credit}"])
        for name, about in catalogue.items()
    )


_MOST_MESSAGES = 6


def many(arguments: Namespace) -> None:
    from bayesanova.design.variables import grouping_columns
    from bayesanova.formula.expansion import read_formula
    from bayesanova.io.read import open_data

    options = model_options(arguments) | given(arguments, "n_jobs") | _kind_of_s(arguments)
    used = [*read_formula(arguments.formula).columns]
    for name in given(arguments, "weights", "sigma_by", "frequencies").values():
        used += grouping_columns(name, used)
    data = open_data(
        source(arguments.data, arguments.decimal), used, sheet=options.pop("sheet", None)
    )
    if arguments.responses_file:
        responses = open_data(source(arguments.responses_file, arguments.decimal))
    else:
        responses = _response_names(arguments, data, used)
    frame = ba.anova_many(arguments.formula, data, responses, **options)
    output = Output(arguments.format)
    output.export(frame.assign(message=frame["message"].map(SPELLING.get())))
    output.show([_overview(arguments.formula, frame)])
    if arguments.plot:
        write_picture(arguments.plot, lambda: ba.plot_shares(frame))


def _response_names(arguments: Namespace, data: Any, used: list[str]) -> list[str]:
    """The columns that --responses names or matches; without it, the other numeric ones."""
    from bayesanova.io.read import column_names, read_table
    from bayesanova.io.table import locate
    from bayesanova.io.wide import expand

    headers = column_names(data)
    taken = set(locate(used, headers).values())
    others = [header for i, header in enumerate(headers) if i not in taken]
    if not arguments.responses:
        columns = read_table(data, others, missing=arguments.missing).columns
        return [name for name, column in columns.items() if column.kind != "labels"]
    chosen: list[str] = []
    exact = set(headers)
    for text in arguments.responses:
        chosen += [text] if text in exact else expand(values.names(text), others)
    return chosen


def _overview(formula: str, frame: pd.DataFrame) -> Section:
    """The table without the columns that would not fit a screen."""
    shown = ["response", "source", "status", "df", "s", "s_low", "s_high", "sigma", "share", "ess"]
    shown[7:7] = ["slope"] * ("slope" in frame)
    text = [f"Seed {frame.attrs['seed']}. --format csv gives every interval and diagnostic."]
    problems = frame[frame["status"] != "ok"].drop_duplicates("response").head(_MOST_MESSAGES)
    notes = [
        Note("failed-responses", f"{response}: {message}")
        for response, message in zip(problems["response"], problems["message"], strict=True)
        if message
    ]
    starts = (frame["response"] != frame["response"].shift()).to_numpy().nonzero()[0].tolist()
    title = f"Bayesian ANOVA of each response: {formula}"
    return Section(title, text, frame[shown], [*frame.attrs["notes"], *notes], starts)


def power(arguments: Namespace) -> None:
    plans: dict[str, Any] = {path: source(path) for path in arguments.layouts}
    for factors in arguments.layout or ():
        counts = [f"{name}={n if isinstance(n, int) else len(n)}" for name, n in factors]
        plans[" ".join(counts)] = ba.layout(**values.once("layout", factors))
    if not plans:
        raise AnovaError("Give a layout: a file before the formula, or --layout FACTOR=LEVELS ...")
    stated: dict[str, float] = values.once(
        "sd", [pair for pairs in arguments.sd or () for pair in pairs]
    )
    options = given(arguments, "alpha", "random", "simulations", "widths", "seed", "n_jobs")
    frame = ba.power(
        arguments.formula,
        plans if len(plans) > 1 else next(iter(plans.values())),
        ba.load(arguments.from_fit) if arguments.from_fit else stated,
        effects=values.once("effects", arguments.effects) or None,
        **options,
    )
    output = Output(arguments.format)
    output.export(frame)
    title = f"Power of each F test at the level {arguments.alpha:g}"
    output.show([table_section(frame.dropna(axis="columns", how="all"), title)])
    if arguments.plot:
        write_picture(arguments.plot, lambda: ba.plot_power(frame))
