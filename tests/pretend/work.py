"""The work that a stream can be given: copies, fills, kernels and graphs."""

import threading

import numpy as np

from tests.pretend import streams
from tests.pretend.cards import POISON, allocation_at, current, view
from tests.pretend.counts import count
from tests.pretend.faults import fail, site


class _Thread(threading.local):
    call = None
    """The `twins.Call` of the function of CuPy's that is running."""
    launch = None
    """The `raw_kernels.Launch` of the kernel of ours that CuPy is about to launch."""


thread = _Thread()


def submit(stream, kind, what, run, reads=(), writes=()):
    """Do one piece of work within a device, or keep it for the graph that is being captured."""
    if stream.captured is not None:
        stream.captured.append((run, reads, writes))
        return
    count(kind, stream.device, what)
    step = streams.enqueue(stream, reads, writes)
    if thread.call:
        thread.call.last_step = step
    run()


def replay(graph, stream):
    device, steps = graph
    if device != stream.device:
        fail(f"a graph of GPU {device} is replayed on GPU {stream.device}")
    count("graph", device)
    for run, reads, writes in steps:
        streams.enqueue(stream, reads, writes)
        run()


def launch(name, stream, run, reads=(), writes=(), kind="kernel"):
    if stream.device != current.device:
        fail(f"{name} is launched on a stream of GPU {stream.device} while GPU {current.device} is current")
    submit(stream, kind, name, run, reads, writes)


def launch_of_cupy(name, stream):
    """CuPy's own kernels do nothing. NumPy gives their values when the call that launched them returns."""
    if thread.call is None:
        fail(f"CuPy's kernel {name} has no twin in NumPy (see tests/pretend/twins.py)")
    if stream.captured is not None:
        fail(f"CuPy's kernel {name} cannot be captured on the pretend devices")
    launch(name, stream, lambda: None, thread.call.reads(), kind="cupy kernel")
    thread.call.lacks_values = True


def fill(address, value, size, stream):
    target = view(address, (size,))
    submit(stream, "fill", "", _unless_pointless(lambda: target.fill(value)), writes=[target])


def copy(target, source, stream):
    """`cudaMemcpyAsync`, between two views of bytes."""
    into, out_of = (allocation_at(x.ctypes.data) for x in (target, source))
    devices = [allocation and allocation.device for allocation in (into, out_of)]
    move = _unless_pointless(lambda: np.copyto(target, source))
    if devices[0] == devices[1]:
        submit(stream, "copy", "", move, [source], [target])
        return
    if stream.captured is not None:
        fail("a copy over the bus during a capture")
    kind = "download" if devices[0] is None else "upload" if devices[1] is None else "peer copy"
    is_pinned = bool(into and out_of)
    count(kind, stream.device, "pinned" if is_pinned else "pageable", source.size)
    step = streams.enqueue(stream, [source], [target])
    if kind != "download":
        move()
        if kind == "upload" and is_pinned:
            _watch(step, source)
    elif thread.call and thread.call.lacks_values:
        thread.call.read_back(target)
    elif is_pinned:
        values = source.copy()
        target.fill(POISON)  # until the host has waited
        streams.when_done(step, lambda: np.copyto(target, values))
    else:
        move()
    if kind == "download" and not is_pinned:
        streams.wait(step.clock)


def _watch(step, source):
    values, where = source.tobytes(), site()

    def check():
        if source.tobytes() != values:
            fail(f"page-locked memory changed before its upload at {where} was known to be done")

    streams.when_done(step, check)


def _unless_pointless(action):
    """After one of CuPy's kernels, the rest of its call would only spread poison over what NumPy reads."""
    return (lambda: None) if thread.call and thread.call.lacks_values else action
