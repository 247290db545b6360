"""The functions of CUDA's runtime and driver that CuPy calls, by their names in `cupy_backends`."""

import collections
import dataclasses

from tests.pretend import cards, streams, work
from tests.pretend.cards import CARDS, current, view
from tests.pretend.faults import fail

OUT_OF_MEMORY, NO_DEVICE, INVALID_DEVICE, NOT_READY = 2, 100, 101, 600
NON_BLOCKING, MAX_DYNAMIC_SHARED = 1, 8
# The properties that are also attributes, each with the attribute's number.
PROPERTIES = {
    "maxThreadsPerBlock": (1, 1024),
    "sharedMemPerBlock": (8, 48 * 1024),
    "warpSize": (10, 32),
    "multiProcessorCount": (16, 2),
    "major": (75, 9),
    "minor": (76, 0),
    "sharedMemPerBlockOptin": (97, 64 * 1024),
}
PATIENCE = 1000
"""Work stays unfinished until the host waits for it, or has asked this often whether it is done."""

_events, _graphs, _functions, _queries = {}, {}, {}, collections.Counter()


@dataclasses.dataclass
class Function:
    name: str
    device: int
    shared_limit: int = PROPERTIES["sharedMemPerBlock"][1]


def _runtime():
    from cupy_backends.cuda.api import runtime

    return runtime


def _card(device):
    if not 0 <= device < len(CARDS):
        raise _runtime().CUDARuntimeError(INVALID_DEVICE if CARDS else NO_DEVICE)
    return CARDS[device]


def _new(table, value):
    table[handle := next(streams.handles)] = value
    return handle


def _nothing(*_):
    return None


def get_device():
    _card(current.device)
    return current.device


def set_device(device):
    _card(device)
    current.device = device


def device_count():
    _card(0)
    return len(CARDS)


def properties(device):
    values = {name: value for name, (_, value) in PROPERTIES.items()}
    return {**values, "name": b"Pretend GPU", "totalGlobalMem": _card(device).memory}


def memory_info():
    card = _card(current.device)
    return card.memory - card.held, card.memory


def malloc(size):
    if address := cards.allocate(size, get_device()):
        return address
    raise _runtime().CUDARuntimeError(OUT_OF_MEMORY)


def free(address):
    """Giving memory back waits for the whole device."""
    owner = cards.allocation_at(address).device
    for device in range(len(CARDS)) if owner is None else [owner]:
        streams.wait_for_device(device)
    cards.release(address)


def memory_type(address):
    allocation = cards.allocation_at(address)
    return 0 if allocation is None else 1 if allocation.device is None else 2


def pointer_attributes(address):
    kind = memory_type(address)
    device = cards.allocation_at(address).device if kind == 2 else current.device
    return _runtime().PointerAttributes(device, address * (kind > 0), address * (kind < 2), kind)


def copy(target, source, size, _kind, stream):
    if size:
        work.copy(view(target, (size,)), view(source, (size,)), streams.find(stream))


def copy_and_wait(target, source, size, kind):
    copy(target, source, size, kind, 0)
    if memory_type(target) != 2 or memory_type(source) != 2:
        streams.wait_for_stream(streams.find(0))


def copy_rows(target, target_pitch, source, source_pitch, width, height, _kind, stream):
    into = view(target, (height, width), strides=(target_pitch, 1))
    work.copy(into, view(source, (height, width), strides=(source_pitch, 1)), streams.find(stream))


def copy_to_peer(target, _target_device, source, _source_device, size, stream=0):
    copy(target, source, size, None, stream)


def fill(address, value, size, stream=0):
    if size:
        work.fill(address, value, size, streams.find(stream))


def query(handle, clock):
    if not streams.is_done(clock):
        _queries[handle] += 1
        if _queries[handle] < PATIENCE:
            return NOT_READY
        streams.wait(clock)
    _queries.pop(handle, None)
    return 0


def create_event(_flags=0):
    return _new(_events, streams.Event(current.device, {}))


def record_event(event, stream):
    _events[event] = streams.record(_events[event], streams.find(stream))


def wait_for_event(stream, event, _flags=0):
    with cards.LOCK:
        streams.merge(streams.find(stream).clock, _events[event].clock)


def begin_capture(stream, _mode=None):
    if stream in streams.LEGACY:
        fail("the legacy stream cannot be captured")
    streams.find(stream).captured = []


def end_capture(handle):
    stream = streams.find(handle)
    steps, stream.captured = stream.captured, None
    return _new(_graphs, (stream.device, steps))


def set_function_attribute(function, attribute, value):
    if attribute == MAX_DYNAMIC_SHARED:
        _functions[function].shared_limit = value


def function_attribute(attribute, function):
    return {0: 1024, MAX_DYNAMIC_SHARED: _functions[function].shared_limit}.get(attribute, 0)


def launch(handle, gx, gy, gz, bx, by, bz, shared, stream, parameters, _extra):
    function, stream = _functions[handle], streams.find(stream)
    if function.device != current.device:
        fail(f"{function.name} was loaded on GPU {function.device}, and is launched on GPU {current.device}")
    if shared > function.shared_limit:
        fail(f"{function.name} takes {shared} bytes of shared memory without having asked for them")
    if ours := work.thread.launch:
        ours.submit(stream, (gx, gy, gz), (bx, by, bz), shared, parameters)
    else:
        work.launch_of_cupy(function.name, stream)


RUNTIME = {
    "_ensure_context": _nothing,
    "driverGetVersion": lambda: 13000,
    "runtimeGetVersion": lambda: 13000,
    "getDevice": get_device,
    "setDevice": set_device,
    "getDeviceCount": device_count,
    "getDeviceProperties": properties,
    "deviceGetAttribute": lambda attribute, _: dict(PROPERTIES.values()).get(attribute, 0),
    "deviceGetPCIBusId": lambda device: f"0000:{device:02x}:00.0",
    "deviceCanAccessPeer": lambda *_: 0,
    "deviceSynchronize": lambda: streams.wait_for_device(current.device),
    "memGetInfo": memory_info,
    "malloc": malloc,
    "free": free,
    "hostAlloc": lambda size, _flags: cards.allocate(size, None),
    "freeHost": free,
    "pointerGetMemoryType": memory_type,
    "pointerGetAttributes": pointer_attributes,
    "memcpy": copy_and_wait,
    "memcpyAsync": copy,
    "memcpy2DAsync": copy_rows,
    "memcpyPeer": copy_to_peer,
    "memcpyPeerAsync": copy_to_peer,
    "memset": fill,
    "memsetAsync": fill,
    "streamCreate": lambda: streams.create(True),
    "streamCreateWithFlags": lambda flags: streams.create(not flags & NON_BLOCKING),
    "streamCreateWithPriority": lambda flags, _: streams.create(not flags & NON_BLOCKING),
    "streamDestroy": _nothing,
    "streamGetFlags": lambda stream: 0 if streams.find(stream).is_blocking else NON_BLOCKING,
    "streamQuery": lambda stream: query(stream, streams.tail(streams.find(stream))),
    "streamSynchronize": lambda stream: streams.wait_for_stream(streams.find(stream)),
    "streamWaitEvent": wait_for_event,
    "eventCreate": create_event,
    "eventCreateWithFlags": create_event,
    "eventDestroy": lambda event: _events.pop(event, None),
    "eventRecord": record_event,
    "eventQuery": lambda event: query(event, _events[event].clock),
    "eventSynchronize": lambda event: streams.wait(_events[event].clock),
    "eventElapsedTime": lambda start, end: 1000 * (_events[end].time - _events[start].time),
    "streamIsCapturing": lambda stream: streams.find(stream).captured is not None,
    "streamBeginCapture": begin_capture,
    "streamEndCapture": end_capture,
    "graphInstantiate": lambda graph: _new(_graphs, _graphs[graph]),
    "graphLaunch": lambda graph, stream: work.replay(_graphs[graph], streams.find(stream)),
    "graphUpload": _nothing,
    "graphDestroy": lambda graph: _graphs.pop(graph, None),
    "graphExecDestroy": lambda graph: _graphs.pop(graph, None),
}
DRIVER = {
    "ctxGetCurrent": lambda: 1 + current.device,
    "ctxGetDevice": get_device,
    "moduleLoadData": lambda _image: next(streams.handles),
    "moduleUnload": _nothing,
    "moduleGetFunction": lambda _module, name: _new(_functions, Function(name, current.device)),
    "funcSetAttribute": set_function_attribute,
    "funcGetAttribute": function_attribute,
    "launchKernel": launch,
}
