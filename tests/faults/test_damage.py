"""A job is killed, and one file of its unfinished work is damaged before it runs again."""

import itertools
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from tests import damage
from volmorph.storage.files.paths import UNFINISHED

pytestmark = pytest.mark.faults


@pytest.fixture(scope="session")
def states(study):
    """For each kind of file, in a sealed store or not: the kept states that have one, and its path."""
    found = defaultdict(list)
    for moment in itertools.count(0, 2):
        study.restore("old")
        if study.run("kill", moment, overwrite=True)["code"] != -9:
            break
        study.keep(moment)
        for path in filter(Path.is_file, sorted(study.out.glob(".*/**/*"))):
            is_sealed = not any((parent / UNFINISHED).exists() for parent in path.parents)
            name = str(path.relative_to(study.out))
            found[re.sub(r"(v2-)?[0-9a-f]{8,}|(?<=/c/).*", "*", name), is_sealed].append((moment, name))
    return found


def chosen(states):
    """The middle state of each kind, and its last."""
    return sorted({state for some in states.values() for state in (some[len(some) // 2], some[-1])})


@pytest.mark.parametrize("spoil", damage.DAMAGES)
def test_each_kind_of_file(study, states, spoil):
    kinds = " ".join(name for name, *_ in states)
    for expected in (
        "zarr.partial/*/c/*",
        "/1/c/*",
        "/draft ",
        "scratch-*/*/*-1/c/*",
        ".record",
        "zarr.json",
    ):
        assert expected in kinds
    for moment, name in chosen(states):
        print("after operation", moment, name)
        study.restore(moment)
        spoil(study.out / name)
        study.assert_rerun_mends(overwrite=True)


@pytest.mark.parametrize("share", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))])
def test_a_bit_anywhere_in_metadata_and_in_a_tiff(study, states, share):
    rng = np.random.default_rng(share)
    for moment, name in chosen(states):
        for at in rng.random(2) if re.search(r"(json|/draft|unfinished|/finished)$", name) else ():
            print("after operation", moment, name, at)
            study.restore(moment)
            damage.flip(study.out / name, at)
            study.assert_rerun_mends(overwrite=True)
