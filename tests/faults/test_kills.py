"""A job is killed after each of its changes to the file system in turn, or finds the disk full at it."""

import itertools

import pytest

pytestmark = pytest.mark.faults
SHARES = 4


def moments(share):
    return itertools.count(share, SHARES)


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("before", [None, "old"])
def test_a_kill_at_each_operation(study, before, share):
    options = {"overwrite": before is not None}
    for moment in moments(share):
        study.restore(before)
        if (outcome := study.run("kill", moment, **options))["code"] != -9:
            break
        print("killed after operation", moment)
        study.assert_each_is_whole(study.new, study.old if before else {})
        study.assert_rerun_mends(**options)
    assert (outcome["code"], outcome.get("traceback")) == (0, None)
    assert moment > 200, "the shim has missed operations"


@pytest.mark.parametrize("share", range(SHARES))
def test_a_disk_that_is_full_at_each_operation(study, share):
    for moment in moments(share):
        study.restore("old")
        if not (outcome := study.run("full", moment, overwrite=True))["has_struck"]:
            break
        print("full at operation", moment, outcome.get("traceback"))
        assert "No space left on device" in outcome["error"]
        assert outcome["error"].startswith("OSError")
        study.assert_each_is_whole(study.new, study.old)
        study.assert_rerun_mends(overwrite=True)
    assert (outcome["code"], outcome.get("traceback")) == (0, None)
    assert moment > 100, "the shim has missed operations"
