"""All contact with CuPy. The tests put a host harness in its place, so this stays small."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, contiguous
from volmorph.kernels.core.cuda.source import Kernel, source_text
from volmorph.kernels.core.devices import CudaUnavailableError
from volmorph.windows import Shape

NVRTC_OPTIONS = ("--std=c++17",)
_DEFAULT_SHARED = 48 * 1024


class Runtime:
    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            if error.name == "cupy":
                raise CudaUnavailableError(
                    "CuPy is not installed. Install volmorph's cuda12 or cuda13 extra"
                ) from None
            raise CudaUnavailableError(f"CuPy does not load: {_first_line(error)}") from error
        try:
            properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
            cupy.cuda.nvrtc.getVersion()
        except Exception as error:
            raise CudaUnavailableError(f"CuPy finds no usable GPU: {_first_line(error)}") from error
        if properties["major"] < 7:
            raise CudaUnavailableError(f"{properties['name'].decode()} is older than compute capability 7.0")
        self.xp = cupy
        self.description = f"{properties['name'].decode()}, CuPy {cupy.__version__}"
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.memory: int = properties["totalGlobalMem"]
        self.shared_limit: int = properties["sharedMemPerBlockOptin"]
        self._functions: dict[tuple[Kernel, int], Any] = {}
        self._compiling = threading.Lock()
        self._idle_streams: dict[int, list[Any]] = {}

    def launch(
        self, kernel: Kernel, blocks: int, threads: Shape, arguments: Sequence[Any], shared: int = 0
    ) -> None:
        """Launch a kernel on device arrays, NumPy scalars, and structs as NumPy arrays of one record."""
        key = kernel, self.xp.cuda.runtime.getDevice()
        function = self._functions.get(key) or self._compile(key)
        if shared > _DEFAULT_SHARED:
            function.max_dynamic_shared_size_bytes = self.shared_limit
        function((blocks,), threads, tuple(arguments), shared_mem=shared)

    @contextlib.contextmanager
    def own_stream(self) -> Iterator[None]:
        """Give this thread a stream that no other is using, so that their copies and kernels overlap.

        Streams are reused because CuPy's memory pool keeps freed memory apart for each one.
        """
        idle = self._idle_streams.setdefault(self.xp.cuda.runtime.getDevice(), [])
        try:
            stream = idle.pop()
        except IndexError:
            stream = self.xp.cuda.Stream(non_blocking=True)
        try:
            with stream:
                yield
            stream.synchronize()
        finally:
            idle.append(stream)

    @contextlib.contextmanager
    def foreign_stream(self, device: int, stream: Any) -> Iterator[None]:
        """Work on another library's stream, which speaks the CUDA stream protocol."""
        with self.xp.cuda.Device(device), self.xp.cuda.Stream.from_external(stream):
            yield

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        """Record, and do not run, what `launches` launches. The result replays it on the current stream.

        `launches` must not allocate, copy or wait, and its arrays must outlive the replays.
        """
        # The current stream may be the legacy default one, which cannot be captured.
        stream = self.xp.cuda.Stream(non_blocking=True)
        with stream:
            stream.begin_capture()
            try:
                launches()
            finally:
                graph = stream.end_capture()
        return graph.launch  # type: ignore[no-any-return]

    def synchronize(self) -> None:
        """Wait for the current stream."""
        self.xp.cuda.get_current_stream().synchronize()

    def device_of(self, block: Block) -> contextlib.AbstractContextManager[Any]:
        """Make the GPU that holds `block` the current one."""
        return self.xp.cuda.Device(block.device.id)  # type: ignore[attr-defined, no-any-return]

    def address(self, block: Block) -> int:
        return block.data.ptr  # type: ignore[attr-defined, no-any-return]

    def pinned(self, shape: Shape, dtype: DType) -> Block:
        """A host array from CuPy's pool of page-locked memory, which the GPU copies at full speed."""
        size = math.prod(shape)
        memory = self.xp.cuda.alloc_pinned_memory(max(size * dtype.itemsize, 1))
        return np.frombuffer(memory, dtype, size).reshape(shape)

    def upload(self, host: Block) -> Block:
        """Copy a C-contiguous host array to the device and wait, so that the array may be reused."""
        block = self.xp.empty(host.shape, host.dtype)
        block.set(host)
        self.synchronize()
        return block  # type: ignore[no-any-return]

    def upload_table(self, host: Block) -> Block:
        """`upload` without the wait, for a small array that nothing will write to."""
        return self.xp.asarray(host, order="C")  # type: ignore[no-any-return]

    def download(self, block: Block) -> Block:
        """Copy a block to pinned memory on the host."""
        host = self.pinned(block.shape, block.dtype)
        if host.size:
            contiguous(block).get(out=host)  # type: ignore[attr-defined]
        return host

    def _compile(self, key: tuple[Kernel, int]) -> Any:
        file, name = key[0]
        with self._compiling:
            if key not in self._functions:
                module = self.xp.RawModule(
                    code=source_text(file), options=NVRTC_OPTIONS, name_expressions=[name]
                )
                self._functions[key] = module.get_function(name)
        return self._functions[key]


_runtime: Runtime | CudaUnavailableError | None = None
_starting = threading.Lock()


def runtime() -> Runtime:
    """The process's one runtime, or `CudaUnavailableError` with the cause."""
    global _runtime
    if _runtime is None:
        with _starting:
            try:
                _runtime = _runtime or Runtime()
            except CudaUnavailableError as error:
                # Its traceback would keep the first caller's frames, and their arrays, alive for good.
                _runtime = CudaUnavailableError(*error.args)
                _runtime.__cause__ = error.__cause__ and error.__cause__.with_traceback(None)
    if isinstance(_runtime, CudaUnavailableError):
        raise CudaUnavailableError(*_runtime.args) from _runtime.__cause__
    return _runtime


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)
