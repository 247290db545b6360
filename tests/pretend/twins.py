"""Gives CuPy's own kernels their values, from the function of the same name in NumPy.

CuPy's function runs first, and decides errors, dtypes, strides and launches. If it launched no kernel, as for
a view or a plain copy, its result is already right.
"""

import functools
import inspect
import re

import cupy
import numpy as np

from tests.pretend import streams, work
from tests.pretend.cards import view
from tests.pretend.faults import fail

_SPECIAL = (
    r"__([ri]?(add|sub|mul|\w+div|mod|pow|and|x?or|.shift)|[lg][te]|eq|ne|neg|pos|abs|invert|.etitem)__"
)
_REDUCTIONS = r"(a|arg|nan)?(min|max)|all|any|count_nonzero|mean|prod|sum"
_ONLY_IN_CUPY = ("blocking", "stream")


def on_host(x):
    """The same memory as NumPy arrays, also within lists, tuples and dicts."""
    if isinstance(x, cupy.ndarray):
        return view(x.data.ptr, x.shape, x.dtype.str, x.strides) if x.size else np.empty(x.shape, x.dtype)
    if type(x) is dict:
        return {key: on_host(value) for key, value in x.items()}
    return type(x)(map(on_host, x)) if type(x) in (list, tuple) else x


def _arrays(x):
    if isinstance(x, cupy.ndarray):
        yield x
    elif type(x) in (list, tuple, dict):
        for item in x.values() if type(x) is dict else x:
            yield from _arrays(item)


class Call:
    """One call of a function or method of CuPy's, apart from those that it makes itself."""

    def __init__(self, name, twin, args, kwargs):
        self.name, self.twin, self.args, self.kwargs = name, twin, args, kwargs
        self.lacks_values = self.has_read_back = False
        self.last_step = None

    def reads(self):
        """What the next kernel reads. The first stands for all."""
        if self.lacks_values or self.name.endswith("_like"):
            return []
        return on_host(list(_arrays([self.args[self.name == "__setitem__" :], self.kwargs])))

    def read_back(self, target):
        """CuPy asks the device how many elements a mask selects, to allocate its result."""
        self.has_read_back = True
        target.fill(0)
        if self.name in ("__getitem__", "__setitem__"):
            found = np.count_nonzero(next(on_host(x) for x in _arrays(self.args[1]) if x.dtype == bool))
        elif self.name in ("argwhere", "flatnonzero", "nonzero", "where"):
            found = np.count_nonzero(on_host(self.args[0]))
        elif self.name == "unique":
            found = np.unique(on_host(self.args[0])).size
        else:
            return
        target[:] = list(int(found).to_bytes(target.size, "little"))

    def complete(self, result):
        subject = self.args[0] if self.args else None
        is_strided = isinstance(subject, cupy.ndarray) and not subject.flags.forc
        if is_strided and re.fullmatch(_REDUCTIONS, self.name):
            fail(f"a strided reduction: {self.name} of shape {subject.shape} with strides {subject.strides}")
        options = {key: value for key, value in self.kwargs.items() if key not in _ONLY_IN_CUPY}
        with np.errstate(all="ignore"):
            values = self.twin(*on_host(self.args), **on_host(options))
        if result is None:
            streams.touch(self.last_step, writes=[self._changed(on_host(subject))])
            return None
        if isinstance(result, tuple | list):
            return type(result)(self._filled(*pair) for pair in zip(result, values, strict=True))
        return self._filled(result, values)

    def _changed(self, whole):
        """The part of its subject that a call which returns nothing may have written."""
        if self.name == "__setitem__":
            part = whole[on_host(self.args[1])]
            if np.may_share_memory(part, whole):
                return part
        return whole

    def _filled(self, result, values):
        if not isinstance(result, cupy.ndarray | np.ndarray):
            return values
        values = np.asarray(values)
        if result.dtype != values.dtype:
            fail(f"{self.name} gives {result.dtype} in CuPy and {values.dtype} in NumPy")
        if result.shape != values.shape:
            if not self.has_read_back:
                fail(f"{self.name} gives shape {result.shape} in CuPy and {values.shape} in NumPy")
            result = cupy.ndarray(values.shape, values.dtype)
        on_host(result)[...] = values
        streams.touch(self.last_step, writes=[on_host(result)])
        return result


def _with_twin(name, real, twin):
    @functools.wraps(real, updated=())
    def function(*args, **kwargs):
        if work.thread.call:
            return real(*args, **kwargs)
        work.thread.call = call = Call(name, twin, args, kwargs)
        try:
            result = real(*args, **kwargs)
            return call.complete(result) if call.lacks_values else result
        finally:
            work.thread.call = None

    return function


class Ufunc:
    def __init__(self, real, twin):
        self._real, self._call = real, _with_twin(twin.__name__, real, twin)
        for name in ("accumulate", "at", "outer", "reduce", "reduceat"):
            if hasattr(twin, name):
                setattr(self, name, _with_twin(name, getattr(real, name), getattr(twin, name)))

    def __call__(self, *args, **kwargs):
        return self._call(*args, **kwargs)

    def __getattr__(self, name):
        return getattr(self._real, name)


def _sort(*_):
    work.launch_of_cupy("a sort by Thrust", streams.find(cupy.cuda.get_current_stream().ptr))


def install():
    for name in set(dir(cupy.ndarray)) & set(dir(np.ndarray)):
        if (name[0] != "_" or re.fullmatch(_SPECIAL, name)) and callable(real := getattr(cupy.ndarray, name)):
            setattr(cupy.ndarray, name, _with_twin(name, real, getattr(np.ndarray, name)))
    cupy.ndarray.get = _with_twin("get", cupy.ndarray.get, lambda x, *_, **__: x)
    for name, real in list(vars(cupy).items()):
        twin = vars(np).get(name)
        if name[0] == "_" or twin is real or not callable(twin):
            continue
        if isinstance(real, cupy.ufunc):
            setattr(cupy, name, Ufunc(real, twin))
        elif callable(real) and not inspect.isclass(real):
            setattr(cupy, name, _with_twin(name, real, twin))
    cupy.cuda.thrust.sort = cupy.cuda.thrust.argsort = cupy.cuda.thrust.lexsort = _sort
