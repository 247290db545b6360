import pytest

from volmorph.graph.executors import workers


@pytest.mark.parametrize("total", [0, 1, 7, 1000])
def test_tasks_that_take_several_blocks_do_each_once(monkeypatch, total):
    monkeypatch.setattr(workers, "_MOST_TASKS", 2)
    found = []
    workers.Threads(3).run(str, range(total), lambda *pair: found.append(pair))
    assert sorted(found) == [(k, str(k)) for k in range(total)]


def test_a_failure_stops_the_other_tasks_between_blocks(monkeypatch):
    monkeypatch.setattr(workers, "_MOST_TASKS", 1)
    done = []
    with pytest.raises(ZeroDivisionError):
        workers.Threads(2).run(lambda k: 1 / (k - 5), range(10**7), lambda k, _: done.append(k))
    assert len(done) < 10**7 // 2
