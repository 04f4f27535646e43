"""The calls that the audit starts from."""

from contextlib import suppress

from tests.audit.generator import study
from tests.audit.generator.study import ANALYSES, Unsuited, needs, stream
from tests.audit.remedies.calls import Call
from tests.audit.remedies.flaws import Flawed


def flawed(flaw, name, tested=False, **traits):
    """The first study after that name which suits the flaw, with the flaw in it.

    If it is to be `tested`, it has the flaw's term and an analysis that gives p values.
    """
    for attempt in range(200):
        rng, wanted = stream(name, attempt, "traits"), traits | flaw.traits
        chosen = {k: str(rng.choice(v)) if isinstance(v, tuple) else v for k, v in wanted.items()}
        with suppress(Unsuited):
            made = Flawed.copy_of(study(f"{name} {attempt}", **chosen))
            flaw.add(made)
            terms = {term.removeprefix("I(").removesuffix(")") for term in made.fixed}
            needs(not tested or (flaw.tested in terms and "Likelihood" in made.analyses))
            return made
    raise ValueError(f"Nothing suits {name}.")


def call_of(made, turn, replicate=0):
    """The analyses that suit a study take turns."""
    data = made.simulate(replicate).data
    data = made.recorded(data) if isinstance(made, Flawed) else data
    analysis = ANALYSES[made.analyses[turn % len(made.analyses)]].__name__
    return Call(analysis, made.formula, data, dict(made.options))
