import threading

from volmorph.graph.memory.limiter import Limiter


def entering(limiter, share):
    """A thread that takes the share and gives it back. It has had the time to do so."""

    def enter():
        with limiter.taken(share):
            pass

    thread = threading.Thread(target=enter, daemon=True)
    thread.start()
    thread.join(0.3)
    return thread


def test_a_paused_task_keeps_only_a_part_of_its_share():
    limiter = Limiter()
    with limiter.taken(0.6):
        waiting = entering(limiter, 0.6)
        assert waiting.is_alive()
        with limiter.paused(0.6, 0.2):
            waiting.join(10)
            assert not waiting.is_alive()
            waiting = entering(limiter, 0.9)
            assert waiting.is_alive()
    waiting.join(10)
    assert not waiting.is_alive()


def test_a_task_that_a_paused_one_waits_for_is_let_in(monkeypatch):
    monkeypatch.setattr("volmorph.graph.memory.limiter._LONGEST_PAUSE", 0.01)
    limiter = Limiter()
    with limiter.taken(1):
        inner = entering(limiter, 1)
        assert inner.is_alive()
        with limiter.paused(1, 1):
            inner.join(10)
            assert not inner.is_alive()
