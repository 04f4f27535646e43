"""What the parts of the audit share: the studies to look at, the workers, and an outcome."""

from dataclasses import dataclass
from typing import NamedTuple

from joblib import Parallel, delayed

from tests.audit.sabotage import sabotaged


class Outcome(NamedTuple):
    """What a part measured, as Markdown, and a line for each fault that it found."""

    measured: str
    faults: list


@dataclass(frozen=True)
class Audit:
    """`names` are those of the generated studies. `effort` multiplies the replicates or draws.

    `analyses` and `questions` narrow the part on truth, and all are taken if they are empty.
    """

    names: tuple
    effort: float = 1.0
    jobs: int = 1
    sabotage: str | None = None
    analyses: tuple = ()
    questions: tuple = ()

    def map(self, function, items):
        """The results in order. They depend on the items alone, and not on the workers."""
        tasks = (delayed(_task)(self.sabotage, function, item) for item in items)
        return Parallel(self.jobs, batch_size=1)(tasks)


def _task(sabotage, function, item):
    with sabotaged(sabotage):
        try:
            return function(item)
        except Exception as error:
            error.add_note(f"In the audit of {item}")
            raise


def markdown(header, rows, text_columns=1):
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    lines = [" | ".join(str(cell).replace("|", r"\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", f"|{'|'.join(rule)}|", *(f"| {x} |" for x in lines[1:])])
