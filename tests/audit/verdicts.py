"""What a report says of each fixed term, without the cost of its pictures."""

from contextlib import ExitStack
from unittest import mock

from bayesanova.api.reporting import treatments
from bayesanova.api.reporting.report import Report
from bayesanova.output.report.page import or_reason


def _answers(report, path):
    or_reason(report.treatments.items)
    return report.treatments.answers


def verdicts(result):
    """By row, the words that follow its name in the heading of its answer."""
    drawing = [(treatments.Image, "of"), (treatments, "draw_means")]
    drawing += [(type(result), "plot_means"), (type(result), "plot_interaction")]
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(Report, "write", _answers))
        for owner, name in drawing:
            patches.enter_context(mock.patch.object(owner, name, lambda *_, **__: None))
        return dict(
            answer.lead.rsplit(": ", 1) for answer in result.report("") if ": " in answer.lead
        )
