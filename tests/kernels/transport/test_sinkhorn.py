"""What is particular to Sinkhorn on CUDA: launches and graphs."""

import numpy as np
import pytest

from tests.conftest import Backend
from tests.transport.problems import assert_identical, histograms, solved
from volmorph.kernels.transport.cuda import sinkhorn
from volmorph.transport import GridCost

GRID = histograms(2, 3, 4), histograms(2, 3, 4, seed=1), GridCost((3, 4))


@pytest.mark.parametrize("log_space", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_long_runs_replay_a_graph(harness, monkeypatch, log_space):
    def run(iterations):
        return solved(Backend("harness"), *GRID, 0.1, iterations, 0, log_space, return_plan=True)

    run(19)
    assert harness.replays == 0
    replayed = run(43)
    assert (harness.replays, replayed.iterations.tolist()) == (3, [43, 43])
    monkeypatch.setattr(sinkhorn, "recorded", lambda calls: calls)
    assert_identical(replayed, ..., run(43))


def test_an_iteration_is_two_launches_whatever_the_batch(harness):
    def launches(pairs, iterations):
        harness.launched.clear()
        solved(Backend("harness"), histograms(pairs, 5), histograms(1, 5), np.eye(5), 1, iterations, 0)
        return len(harness.launched)

    assert launches(20, 5) == launches(1, 5) == launches(1, 2) + 6


def test_a_capture_runs_nothing_until_it_is_replayed(harness):
    x, out = harness.xp.ones((1, 3)), harness.xp.zeros(1)
    kernel = sinkhorn.specialise("sinkhorn.cu", "totals", x.dtype)
    replay = harness.capture(lambda: harness.launch(kernel, 1, (256,), (x, out, np.int64(3))))
    x += 1
    assert out.tolist() == [0]
    replay()
    assert out.tolist() == [6]


@pytest.mark.parametrize(
    "fault",
    [
        lambda gpu, x: gpu.synchronize(),
        lambda gpu, x: gpu.xp.empty(1, "f4"),
        lambda gpu, x: gpu.xp.zeros(1),
        lambda gpu, x: gpu.upload(np.zeros(1)),
        lambda gpu, x: gpu.download(x),
        lambda gpu, x: bool(x),
        lambda gpu, x: x + 1,
    ],
)
def test_the_harness_refuses_what_a_graph_cannot_hold(harness, fault):
    x = harness.xp.ones(1)
    with pytest.raises(AssertionError, match="during a capture"):
        harness.capture(lambda: fault(harness, x))
    fault(harness, x)
