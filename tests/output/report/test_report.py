import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayesanova as ba
from bayesanova.errors import LimitError
from bayesanova.output.report.prose import bayesian_methods, priors_in_words
from bayesanova.tables.numbers import interval
from tests import model_cases
from tests.drawn import page_pictures, page_text

LABELS = ["<b>x</b>", "[red]", "$a_$", "=1+1", '"><script>1</script>', "{{ 7*7 }}", "処理"]


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.attributes = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.attributes += attrs


def written(fit, folder):
    return fit.report(folder / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def oats():
    formula = "yield ~ variety * nitrogen + (1 | block / variety)"
    return ba.anova(formula, ba.datasets.load("oats"), seed=4321)


@pytest.fixture(scope="module")
def page(oats, tmp_path_factory):
    return written(oats, tmp_path_factory.mktemp("oats"))


@pytest.fixture(scope="module")
def dyestuff():
    return ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)


def test_it_has_every_part(page):
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Means and differences",
        "Tests",
        "Sources of variation",
        "Blocks and random effects",
        "Design",
        "Checks",
        "Priors",
        "Methods and results",
        "Versions",
    ]
    text = page_text(page)
    assert "Not shown" not in text and "Seed 4321" in text and f"numpy {np.__version__}" in text


def test_it_needs_nothing_but_itself(page):
    tags = Tags(page)
    addresses = [value for name, value in tags.attributes if name in ("src", "srcset", "href")]
    assert len(addresses) > 10 and all(a.startswith(("data:", "#")) for a in addresses)
    assert "script" not in tags.names and not re.search(r"url\(|@import|https?:", page)


def test_the_paragraphs_hold_the_fits_numbers(oats, page):
    prose = page_text(page).partition("We analysed")[2]
    summary, means = oats.summary(), oats.means("nitrogen")
    s = interval(*summary.loc["nitrogen", ["s", "s_low", "s_high"]])
    gap = interval(*-oats.contrasts("nitrogen").loc["0 - 0.6", ["estimate", "high", "low"]])
    residual = interval(*summary.loc["Residual", ["sigma", "sigma_low", "sigma_high"]])
    for expected in (
        "yield (72 observations)",
        "flat in the logarithm",
        f"5 differed clearly (s = {s}; F(3, 45) = 37.7, p < 0.0001)",
        f"the residual (σ = {residual})",
        f"highest for nitrogen 0.6, at {interval(*means.loc['0.6', :'high'])}",
        f"a difference of {gap}",
        "F(2, 10) = 1.49, p = 0.272",
        f"effective sample size was {summary['ess'].min():,.0f}",
        "we did not pool the levels of variety, nitrogen and variety:nitrogen",
        "no discrepancy",
    ):
        assert expected in prose


def test_a_loaded_fit_gives_the_same_bytes_and_nothing_else_changes(oats, page, tmp_path):
    oats.save(tmp_path / "oats.nc")
    settings, figures = matplotlib.rcParams.copy(), pyplot.get_fignums()
    with matplotlib.rc_context({"font.family": "serif", "savefig.bbox": "tight"}):
        assert written(ba.load(tmp_path / "oats.nc"), tmp_path) == page
    assert matplotlib.rcParams == settings and pyplot.get_fignums() == figures
    assert sorted(path.name for path in tmp_path.iterdir()) == ["oats.nc", "report.html"]


@pytest.mark.filterwarnings("error:Glyph")
def test_labels_stay_text_in_the_page_and_its_pictures(tmp_path):
    data = pd.DataFrame({"<i>g": LABELS * 3, "<u>y": np.random.default_rng(0).normal(size=21)})
    page = written(ba.anova("`<u>y` ~ `<i>g`", data, seed=1), tmp_path)
    assert not Tags(page).names & {"b", "i", "u", "script"}
    in_pictures = {
        text for svg in page_pictures(page) for text in ElementTree.fromstring(svg).itertext()
    }
    for label in (*LABELS, "<i>g"):
        assert label in page_text(page) and label in in_pictures


PHRASES = {
    "gaussian": [
        "rows were weighted by w; the offset was shift; each level of a had its own residual",
        "normal with mean -0.200 and SD 0.100 for the slope per unit of u",
        "for the standardised slope of x",
        "The correlation of g and x|g was",
        "at weight 1)",
    ],
    "binomial": ["a binomial response and a logit link", "Gelman, A. (2006)", "log odds", "χ²(2)"],
    "poisson": ["a Poisson response and a log link", "The slope of log mean count"],
    "negative_binomial": ["a negative binomial response", "parameter theta was"],
    "gamma": ["a gamma response and a log link", "Gamma(1, rate 0.751) for shape^-0.5"],
    "student_t": ["Student t errors", "parameter nu was"],
}


@pytest.mark.parametrize("family", PHRASES)
def test_the_words_suit_each_family(family, tmp_path):
    specification = model_cases.case(family)
    posterior = replace(model_cases.made_up_posterior(specification, draws=30), sampler="collapsed")
    page = written(ba.Fit(specification, posterior), tmp_path)
    text = page_text(page)
    assert [phrase for phrase in PHRASES[family] if phrase not in text] == []
    assert not re.search(r"\b(nan|None)\b|Not shown", text)
    # These draws are made up, so the page must open with a warning.
    assert "Warning:" in page.partition("<nav>")[0]


def test_a_pymc_prior_is_named():
    import pymc as pm

    priors = {"a": pm.Exponential.dist(2)}
    table = priors_in_words(model_cases.specification("y ~ a", priors=priors))
    assert table.loc[("a", "σ"), "prior"] == "PyMC's Exponential [as specified]"


def test_draws_from_elsewhere_claim_no_priors_or_seed(dyestuff, tmp_path):
    fit = ba.Fit(dyestuff.model, replace(dyestuff.posterior, sampler="external"))
    text = page_text(written(fit, tmp_path))
    assert "half-t" not in text and "HalfStudentT" not in text and "Seed" not in text


def test_a_part_past_a_limit_gives_way_to_the_reason(dyestuff, tmp_path, monkeypatch):
    def refuse(self):
        raise LimitError("Too many rows.")

    monkeypatch.setattr(ba.Fit, "check", refuse)
    text = page_text(written(dyestuff, tmp_path))
    assert "Not shown. Too many rows." in text
    assert "We analysed" in text and "no discrepancy" not in text


def test_an_interrupted_report_leaves_the_old_file(dyestuff, tmp_path, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(ba.Fit, "check", interrupt)
    with pytest.raises(KeyboardInterrupt):
        written(dyestuff, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["missing/report.html", "."])
def test_a_bad_path_is_refused(dyestuff, tmp_path, name):
    with pytest.raises(ba.AnovaError, match="Cannot write"):
        dyestuff.report(tmp_path / name)


def test_each_warning_appears_once(tmp_path):
    breaks = ba.datasets.load("warpbreaks")
    fit = ba.anova("breaks ~ wool + tension", breaks, family="poisson", seed=1)
    assert "check-dispersion" in [finding.code for finding in fit.check()]
    page = fit.report(tmp_path / "breaks.html").read_text("utf-8")
    assert page.count("The counts show overdispersion") == 1
    assert "See the warnings above" in page


def test_the_methods_quote_the_slowest_parameter_of_all():
    rng = np.random.default_rng(0)
    data = ba.layout(t=3, copy=30).assign(y=rng.integers(1, 8, 90))
    fit = ba.anova("y ~ t", data, family="ordinal", seed=1, draws=100)
    posterior = fit.estimates.posterior
    # A threshold that drifts has a far smaller ESS than any row of the table.
    stuck = replace(posterior, extras={k: np.sort(v, axis=1) for k, v in posterior.extras.items()})
    quoted = re.search(r"sample size was ([\d,]+)", bayesian_methods(fit.model, "", stuck, (), ()))
    assert int(quoted[1]) < fit.summary()["ess"].min() / 3
