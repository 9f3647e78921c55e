"""The tests run on pinned Python packages, so that no new release changes their results."""

from importlib import metadata

from harness import TESTS
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

FOLDER = TESTS / "requirements"


def requirements_in(*paths):
    lines = [line for path in paths for line in path.read_text().splitlines()]
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def with_dependencies(requirements):
    """The names of these packages, and of all that they bring in on this machine."""
    seen, waiting = set(), list(requirements)
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, metadata.requires(name) or [])
                waiting += [
                    it for it in needs if not it.marker or it.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in seen}


def test_every_package_is_pinned_to_the_version_in_use():
    direct = requirements_in(*FOLDER.glob("*.pip"))
    pins = {
        canonicalize_name(pin.name): str(pin.specifier)
        for pin in direct + requirements_in(FOLDER / "constraints.txt")
    }
    in_use = {name: f"=={metadata.version(name)}" for name in with_dependencies(direct)}
    assert len(in_use) > len(direct)
    assert {name: pins.get(name) for name in in_use} == in_use
