"""No release that has not been tried can reach a new install."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def test_every_requirement_has_an_upper_bound_and_the_build_has_the_same():
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    running = set(map(Requirement, settings["project"]["dependencies"]))
    building = set(map(Requirement, settings["build-system"]["requires"]))
    assert [each for each in running | building if "9999" in each.specifier] == []
    assert [each.name for each in building - running] == ["hatchling"]
