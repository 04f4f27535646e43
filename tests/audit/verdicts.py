"""What a report says of each fixed term, without the cost of its pictures."""

from contextlib import ExitStack
from unittest import mock

from bayesanova.api.reporting import treatments
from bayesanova.api.reporting.report import Report
from bayesanova.output.report.page import or_reason


def _answers(report, path):
    or_reason(report.treatments.items)
    return report.treatments.answers


def answers_of(result):
    """The answers on the fixed terms, each with its heading and its text."""
    drawing = [(treatments.Image, "of"), (treatments, "draw_means")]
    drawing += [(type(result), "plot_means"), (type(result), "plot_interaction")]
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(Report, "write", _answers))
        for owner, name in drawing:
            patches.enter_context(mock.patch.object(owner, name, lambda *_, **__: None))
        return result.report("")


def verdicts(result):
    """By row, the words that follow its name in the heading of its answer."""
    return dict(each.lead.rsplit(": ", 1) for each in answers_of(result) if ": " in each.lead)
