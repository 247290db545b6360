"""NVIDIA's own compiler accepts every kernel for every dtype, without a GPU."""

import ctypes
import functools
import importlib
import itertools
import re
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from volmorph.kernels.core.cuda import pointwise
from volmorph.kernels.core.cuda.runtime import NVRTC_OPTIONS
from volmorph.kernels.core.cuda.source import extremum_type, source_text, sources, specialise
from volmorph.kernels.distance.cuda import field, transpose
from volmorph.kernels.distance.metric import Kind
from volmorph.kernels.erase.cuda import erase
from volmorph.kernels.filters.cuda import median
from volmorph.kernels.filters.cuda.correlate import RUN
from volmorph.kernels.histogram.cuda import classes
from volmorph.kernels.morphology.cuda import arg_extremum, box, chords
from volmorph.kernels.morphology.cuda.heights import ROWS, SPAN
from volmorph.kernels.reconstruction.cuda import convert, reconstruct

pytestmark = pytest.mark.wide

DTYPES = [np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
UNSIGNED = [dtype for dtype in DTYPES if dtype.kind == "u"]
ON_VALUES = [extremum_type(dtype, maximum) for dtype in DTYPES for maximum in (False, True)]
ON_WORDS = ON_VALUES + [extremum_type(DTYPES[0], maximum, packed=True) for maximum in (False, True)]
KINDS = [f"Kind::{kind.name}" for kind in Kind]


def specialisations():
    """Every dtype and operation. The sizes that are compiled in take turns, up to their limits."""
    for turn, operation in enumerate(ON_WORDS):
        fused = 1 + turn % box.MOST_FUSED, 1 + turn // 2 % box.MOST_FUSED
        yield specialise("box.cu", "box", operation, *fused, turn % 9, turn % 5)
        yield specialise("box.cu", "long_box", operation, box.RUN)
        yield specialise("chords.cu", "chords", operation, 1 + turn % chords.MOST_DEPTH)
    for operation in ON_VALUES:
        yield specialise("heights.cu", "by_cells", operation)
        yield specialise("heights.cu", "by_strips", operation, ROWS, SPAN)
    for dtype in UNSIGNED:
        yield specialise("bits.cu", "pack", dtype)
        yield specialise("reframe.cu", "reframe", dtype, 8)
        yield specialise("median.cu", "by_bits", dtype)
    for turn, dtype in enumerate(DTYPES):
        yield specialise("median.cu", "by_network", dtype, median.lane_for(dtype), 3 * turn, 5)
        if dtype in ("u2", "f4", "i8"):
            most = median.most_in_network(dtype)
            yield specialise("median.cu", "by_network", dtype, median.lane_for(dtype), most - 25, 25)
        yield specialise("classes.cu", "classify", dtype)
        yield specialise("correlate.cu", "correlate", dtype, dtype, bool(turn % 2), RUN, True, 2 * turn % 18)
        if dtype.itemsize > 2:
            yield specialise("classes.cu", "class_sums", dtype, classes.GROUP)
            real = "float32" if dtype == "f4" else "float64"
            yield from (
                specialise("histogram.cu", "count", dtype, f"{by}<{real}>") for by in ("ByEdges", "ByCut")
            )
            yield specialise("histogram.cu", "cut_range", dtype, f"int{8 * dtype.itemsize}", real)
    for pair in (("uint16", "float32"), ("float32", "uint8")):
        yield specialise("correlate.cu", "correlate", *pair, False, RUN, False, 0)
    for narrow, wide in (("uint8", "int32"), ("uint16", "int64")):
        yield specialise("histogram.cu", "count", narrow, "ByValue")
        yield specialise("histogram.cu", "key_range", wide)
        yield specialise("histogram.cu", "count", wide, "ByEdges<int64>")
    for whole in (False, True):
        yield specialise("bits.cu", "unpack", whole)
    for name in sorted(pointwise._FOR_FLOAT32):
        result = "bool" if name in pointwise._COMPARISONS else "float32"
        yield specialise("pointwise.cu", "apply_ufunc", f"Ufunc::{name}", result, "float32")
    for name in sorted(pointwise._EXTREMA):
        yield specialise("pointwise.cu", "apply_ufunc", f"Ufunc::{name}", "float64", "float64")
    for pair in sorted(pointwise._OWN_CASTS):
        yield specialise("pointwise.cu", "convert_all", *pair)
    for dtype in UNSIGNED:
        yield specialise("objects.cu", "add_objects", dtype, "Geometry")
    for (turn, dtype), summary in itertools.product(enumerate(DTYPES), ("Range", "Moments")):
        yield specialise("objects.cu", "add_objects", UNSIGNED[turn % 4], f"{summary}<{dtype}>")
    for dtype in DTYPES[-2:]:
        yield specialise("sinkhorn.cu", "product", dtype)
        for name in ("sum_gaps", "check_convergence", "logarithms", "conclude"):
            yield specialise("marginals.cu", name, dtype)
        for name, log_space in itertools.product(("begin", "dot"), {False, dtype == "f8"}):
            yield specialise("marginals.cu", name, dtype, log_space)
        for form, split in itertools.product(("Scaling", "Logarithmic"), (False, True)):
            yield specialise("sinkhorn.cu", "contract", f"{form}<{dtype}>", split)
    yield from (
        specialise("marginals.cu", name, "float64") for name in ("sum_masses", "normalise", "totals", "means")
    )
    for turn, dtype in enumerate(DTYPES):
        yield specialise("gibbs.cu", "survey", dtype)
        yield specialise("gibbs.cu", "lay_out", dtype, DTYPES[-1 - turn % 2])
    yield from distances()
    yield from connected()
    yield from for_tensors()
    for file in sorted(Path(__file__).parents[1].glob("specialisations/*.py")):
        yield from importlib.import_module(f"tests.kernels.specialisations.{file.stem}").specialisations()


def for_tensors():
    for turn, dtype in enumerate(UNSIGNED):
        yield specialise("erase.cu", "erase", dtype, (1, 3, 4, 6)[turn], erase.VOXELS)
    for dtype, index, maximum in itertools.product(("float32", "float64"), ("int32", "int64"), (False, True)):
        yield specialise("arg_extremum.cu", "winners", dtype, index, maximum, arg_extremum.ROWS)


def connected():
    for index in ("int32", "int64"):
        for name in ("find_runs", "link_rows", "find_roots", "select_runs", "firsts", "sample"):
            yield specialise("runs.cu", name, index)
        for flag in (False, True):
            yield specialise("tally.cu", "tally", index, flag)
            yield from (specialise("runs.cu", "paint", index, label, flag) for label in ("int32", "int64"))
    for turn, key in enumerate(np.dtype(f"i{size}") for size in (1, 2, 4, 8)):
        wide, index = convert.wide_dtype(key), ("int32", "int64")[turn % 2]
        yield from (specialise("convert.cu", name, key, wide, index) for name in ("to_keys", "key_ranges"))
        yield specialise("convert.cu", "from_keys", key, index)
        yield specialise("reconstruct.cu", "relax", key)
        yield specialise("reconstruct.cu", "enlist", key, index, reconstruct.RUN)
        yield specialise("reconstruct.cu", "hook", index)
        for name in ("begin", "offer", "settle"):
            yield specialise("reconstruct.cu", name, key, wide, index)
        for name in ("choose", "hang", "regroup"):
            yield specialise("reconstruct.cu", name, wide, index)


def distances():
    yield from (specialise("scan.cu", "pack_lines", dtype) for dtype in ("uint8", "uint32"))
    for field_dtype, kind in itertools.product(("int32", "float64"), KINDS):
        yield specialise("field.cu", "band_envelopes", kind, field_dtype)
        outs = ("Unended", "float32", "float64")[: 3 if kind == KINDS[0] else 1]
        for turn, offset in enumerate(("NoOffset", "int16", "int32")):
            yield specialise("scan.cu", "scan_rows", kind, field_dtype, offset)
            yield specialise("scan.cu", "scan_columns", kind, field_dtype, offset)
            for other, out in enumerate(outs):
                if offset == "NoOffset" or (kind, field_dtype) == (KINDS[0], "int32"):
                    yield specialise("field.cu", "search", kind, field_dtype, out, offset, field.ROWS)
                yield specialise(
                    "field.cu", "envelope", kind, field_dtype, out, offset, (turn + other) % 2 == 1
                )
    yield from (specialise("transpose.cu", "transpose", dtype, transpose.SIDE) for dtype in UNSIGNED[1:])
    for turn, (offset, index) in enumerate(itertools.product(("int16", "int32"), ("int32", "int64"))):
        yield specialise("trace.cu", "trace_loads", offset, index, UNSIGNED[turn])
        yield specialise("trace.cu", "trace_indices", offset, index, (3, 8, 1, 2)[turn])
        yield specialise("trace.cu", "as_indices", index, (3, 8, 1, 2)[turn])
    for pair in itertools.product(("int32", "float64"), ("float32", "float64")):
        yield specialise("field.cu", "finish", *pair)
    for rank in (1, 2, 3, 8):
        yield specialise("brute.cu", "nearest", KINDS[rank % 3], rank)
        yield specialise("thickness.cu", "cover", "float64" if rank == 2 else "int32", rank)


FILES = sorted(name for name in sources() if name.endswith(".cu"))


@functools.cache
def nvrtc():
    try:
        paths = {path.name: path.locate() for path in metadata.files("nvidia-cuda-nvrtc")}
    except metadata.PackageNotFoundError:
        pytest.skip("NVRTC is not available for this platform")
    libraries = sorted(name for name in paths if re.fullmatch(r"libnvrtc(-builtins)?\.so[.\d]+", name))
    return [ctypes.CDLL(paths[name], mode=ctypes.RTLD_GLOBAL) for name in libraries][-1]


def compile_to_cubin(text, names, *target):
    """The compiler's log, and the size of the machine code."""
    library, program, size = nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    library.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernel.cu", 0, None, None)
    for name in names:
        library.nvrtcAddNameExpression(program, name.encode())
    options = [option.encode() for option in (*NVRTC_OPTIONS, "-ftz=true", *target)]
    library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    library.nvrtcGetProgramLog(program, log)
    library.nvrtcGetCUBINSize(program, ctypes.byref(size))
    library.nvrtcDestroyProgram(ctypes.byref(program))
    return log.value.decode(), size.value


# Optimising is most of the time, so only the slow tests compile just as CuPy does. The sources take another
# path below sm_80.
TARGETS = [
    pytest.param(("-arch=sm_90", "--Ofast-compile=max"), id="sm_90-unoptimised"),
    pytest.param(("-arch=sm_75",), id="sm_75", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles_without_a_warning(file, target):
    text, names = source_text(file), [kernel.name for kernel in specialisations() if kernel.file == file]
    assert {name.partition("<")[0] for name in names} == set(
        re.findall(r"__launch_bounds__\(.*?\)\s+(\w+)\(", text)
    )
    log, size = compile_to_cubin(text, names, *target)
    assert log == ""
    assert size > 0


# In bytes for each thread. A few registers spilled outside the inner loop cost less than a lower occupancy.
MOST_SPILLED, MOST_STACK = 48, 64
DEEP_STACKS = {"by_cells": 1536}  # it keeps coordinates for any number of axes


def over_the_limits(text, names, *options):
    """The kernels that spill too many registers or keep too much in local memory, with those bytes."""
    log, size = compile_to_cubin(text, names, "-arch=sm_90", "--ptxas-options=-v", *options)
    assert size > 0, log
    assert "warning" not in log, log
    found = re.findall(
        r"properties for (_Z(\d+)(\w+))\s.*?(\d+) bytes stack frame, (\d+) bytes spill st", log
    )
    assert len(found) >= len(set(names)), log
    return {
        symbol: f"{spilled} spilled, {stack} on the stack"
        for symbol, length, rest, stack, spilled in found
        if int(spilled) > MOST_SPILLED or int(stack) > DEEP_STACKS.get(rest[: int(length)], MOST_STACK)
    }


@pytest.mark.slow  # `make test-cupy` runs it too
@pytest.mark.parametrize("file", FILES)
def test_kernels_stay_in_their_registers(file):
    names = [kernel.name for kernel in specialisations() if kernel.file == file]
    assert over_the_limits(source_text(file), names) == {}


def test_spilling_is_noticed():
    text = """template <int N> __global__ void mix(float* x, int rounds) {
        float kept[N];
        x += N * threadIdx.x;
        _Pragma("unroll") for (int k = 0; k < N; ++k) kept[k] = x[k];
        while (rounds--) { _Pragma("unroll") for (int k = 0; k < N; ++k) kept[k] *= kept[(k + 1) % N]; }
        _Pragma("unroll") for (int k = 0; k < N; ++k) x[k] = kept[k];
    }"""
    over = over_the_limits(text, ["mix<8>", "mix<64>"], "--maxrregcount=32")
    assert list(over) == ["_Z3mixILi64EEvPfi"]


def test_a_fault_is_noticed():
    log, size = compile_to_cubin(source_text("box.cu"), ["box<Minimum<void>, 1, 1, 1, 1>"], "-arch=sm_90")
    assert "error" in log
    assert size == 0
