"""Streams and events, and the check that work on the same memory is ordered.

Work is done at once, but is booked as if it took as long as CUDA allows. Each stream has a vector clock: how
many steps of every stream are certain to precede its next step. The host has one too, which waits advance.
"""

import itertools
import threading
import time
from typing import NamedTuple

import numpy as np

from tests.pretend.cards import LOCK, allocation_at, current
from tests.pretend.counts import count
from tests.pretend.faults import fail, site

LEGACY, PER_THREAD = (0, 1), 2
handles = itertools.count(16)
_streams, _host, _on_completion = {}, {}, []


class Stream:
    def __init__(self, device, is_blocking):
        self.device, self.is_blocking = device, is_blocking
        self.clock = {}
        self.captured = None
        """During a capture, the steps so far."""


class Event(NamedTuple):
    device: int
    clock: dict
    time: float = 0.0


class Step(NamedTuple):
    stream: Stream
    clock: dict


def create(is_blocking):
    _streams[handle := next(handles)] = Stream(current.device, is_blocking)
    return handle


def find(handle):
    if handle in LEGACY:
        return _legacy(current.device)
    if handle == PER_THREAD:
        key = current.device, threading.get_ident()
        return _streams.setdefault(key, Stream(current.device, True))
    return _streams[handle]


def _legacy(device):
    return _streams.get((device, None)) or _streams.setdefault((device, None), Stream(device, True))


def of_device(device):
    return [stream for stream in list(_streams.values()) if stream.device == device]


def merge(clock, other):
    for stream, steps in list(other.items()):
        if steps > clock.get(stream, 0) and steps > _host.get(stream, 0):
            clock[stream] = steps


def tail(stream):
    """The clock at which all that is queued on a stream is done."""
    with LOCK:
        # A device's legacy stream takes turns with its blocking streams.
        legacy = _legacy(stream.device)
        for other in of_device(stream.device) if stream is legacy else [legacy] * stream.is_blocking:
            if other.is_blocking:
                merge(stream.clock, other.clock)
        return dict(stream.clock)


def enqueue(stream, reads=(), writes=()):
    """Book one step of work on arrays, which are views of device or page-locked memory."""
    with LOCK:
        tail(stream)
        stream.clock[stream] = stream.clock.get(stream, 0) + 1
        step = Step(stream, dict(stream.clock))
        touch(step, reads, writes)
    return step


def touch(step, reads=(), writes=()):
    where = site()
    with LOCK:
        for array, is_write in [*((x, False) for x in reads), *((x, True) for x in writes)]:
            if array.size and (allocation := allocation_at(array.ctypes.data)):
                _check_order(step, array, is_write, allocation.accesses)
                key = array.ctypes.data, array.shape, array.strides, array.itemsize, is_write
                own = allocation.accesses.setdefault(step.stream, {})
                own[key] = step.clock[step.stream], array, is_write, where


def _check_order(step, array, is_write, accesses):
    for stream in [stream for stream in accesses if stream is not step.stream]:
        done = _host.get(stream, 0)
        if done >= stream.clock[stream]:
            del accesses[stream]
            continue
        ordered = max(done, step.clock.get(stream, 0))
        for steps, other, was_write, where in accesses[stream].values():
            if steps > ordered and (is_write or was_write) and np.shares_memory(array, other):
                first, second = ("write" if flag else "read" for flag in (was_write, is_write))
                fail(f"no order between streams: after a {first} at {where}, a {second} on another stream")


def when_done(step, action):
    """Call `action` when the host learns that a step is done."""
    with LOCK:
        if is_done(step.clock):  # another thread has waited for the whole device
            action()
        else:
            _on_completion.append((step, action))


def is_done(clock):
    return all(steps <= _host.get(stream, 0) for stream, steps in clock.items())


def wait(clock, is_counted=True):
    with LOCK:
        if is_done(clock):
            return
        merge(_host, clock)
        if is_counted:
            count("wait", current.device)
        for entry in list(_on_completion):
            step, action = entry
            if is_done(step.clock) and entry in _on_completion:
                _on_completion.remove(entry)
                action()


def wait_for_stream(stream):
    if stream.captured is not None:
        fail("a wait during a capture")
    wait(tail(stream))


def wait_for_device(device, is_counted=True):
    clock = {}
    with LOCK:
        for stream in of_device(device):
            merge(clock, stream.clock)
    wait(clock, is_counted)


def record(event, stream):
    if event.device != stream.device:
        fail(f"an event of GPU {event.device} is recorded on a stream of GPU {stream.device}")
    return Event(event.device, tail(stream), time.perf_counter())
