"""The result of the part on truth, as the validation page shows it."""

from tests.audit.generator.study import ANALYSES
from tests.audit.running import markdown
from tests.audit.truth.cells import EVERY_STUDY, width_ratios
from tests.audit.truth.named import NAMED
from tests.audit.truth.questions import QUESTIONS
from tests.audit.truth.trials import REFUSED

_NOT_ASKED = "–"


def measured(screen, screened, examined):
    by_key = {cell[:3]: cell for cell in screened}
    fits = len(screen.drop_duplicates(["study", "replicate", "analysis"]))
    refused = (screen["question"] == REFUSED).sum()
    ratios = width_ratios(screen).map("{:.2f}".format)
    overall = [
        [name, *_rates(by_key, EVERY_STUDY, name), ratios.get(name, _NOT_ASKED)]
        for name in QUESTIONS
        if name in set(screen["question"])
    ]
    by_key |= {cell[:3]: cell for cell in examined}
    named = [
        [title, name, *_rates(by_key, title, name, has_width=True)]
        for title, study in NAMED.items()
        for name in study.questions
    ]
    return "\n\n".join(
        [
            f"The screen made {fits:,} fits, and met {refused:,} refusals.",
            markdown(["Percent wrong", *ANALYSES, "Width"], overall),
            markdown(["Named study", "Percent wrong (width)", *ANALYSES], named, 2),
            f"Of {len(screened):,} cells, {len(examined)} were looked at again. These stayed high:",
            markdown(["Cell", "Screen", "Afresh", "Replicates"], _still_high(screened, examined)),
        ]
    )


def _rates(by_key, scope, question, has_width=False):
    for analysis in ANALYSES:
        if (cell := by_key.get((scope, analysis, question))) is None:
            yield _NOT_ASKED
        elif has_width and cell.answers["width"].notna().any():
            yield f"{100 * cell.rate:.1f} ({cell.answers['width'].median():.3g})"
        else:
            yield f"{100 * cell.rate:.1f}"


def _still_high(screened, examined):
    """The fresh replicates stand apart, since a cell was chosen for its high rate in the screen."""
    before = {cell[:3]: cell for cell in screened}
    for cell in examined:
        first = before[cell[:3]]
        fresh = cell.answers["wrong"].iloc[len(first.answers) :]
        if len(fresh) and fresh.mean() > QUESTIONS[cell.question].aim:
            yield [cell, f"{100 * first.rate:.1f}", f"{100 * fresh.mean():.1f}", len(fresh)]
