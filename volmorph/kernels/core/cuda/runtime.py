"""All contact with CuPy. The tests put a host harness in its place, so this stays small."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from volmorph.kernels.core.blocks import Block, DType, contiguous
from volmorph.kernels.core.cuda.pinned import PinnedPool
from volmorph.kernels.core.cuda.source import Kernel, source_text
from volmorph.kernels.core.devices import CudaUnavailableError
from volmorph.warning import warn
from volmorph.windows import Shape

NVRTC_OPTIONS = ("--std=c++17",)
LEAST_CUPY = (14, 2)
_DEFAULT_SHARED = 48 * 1024
_OUT_OF_MEMORY = 2
"""The status that both the CUDA runtime and the driver give for it."""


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
            cuda = cupy.cuda.runtime
            cards = [cuda.getDeviceProperties(number) for number in range(cuda.getDeviceCount())]
            card = cards[cuda.getDevice()]
            cupy.cuda.nvrtc.getVersion()
        except Exception as error:
            raise CudaUnavailableError(f"CuPy finds no usable GPU: {_first_line(error)}") from error
        if card["major"] < 7:
            raise CudaUnavailableError(f"{card['name'].decode()} is older than compute capability 7.0")
        if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < LEAST_CUPY:
            warn(
                f"volmorph needs CuPy {'.'.join(map(str, LEAST_CUPY))} or later, but {cupy.__version__} is "
                "installed; upgrade it, since older ones compile every kernel anew in each process"
            )
        self.xp = cupy
        self.shared_limit: int = min(card["sharedMemPerBlockOptin"] for card in cards if card["major"] >= 7)
        """The least of any GPU here, since a planned launch is kept and may run on another."""
        self.pinned_pool = PinnedPool(self._pin)
        self.count, self._cards = len(cards), cards
        self._functions: dict[tuple[Kernel, int], Any] = {}
        self._compiling = threading.Lock()
        self._idle_streams: dict[int, list[Any]] = {}
        self._pools: dict[int, tuple[Any, Any]] = {}
        """For each GPU, the user's allocator and the pool of tasks that draws on it."""

    @property
    def description(self) -> str:
        return f"{self._cards[self.current()]['name'].decode()}, CuPy {self.xp.__version__}"

    @property
    def multiprocessors(self) -> int:
        return int(self._cards[self.current()]["multiProcessorCount"])

    @property
    def memory(self) -> int:
        """The bytes of the current GPU, or the limit that the user has given CuPy's pool if that is less."""
        total = self._cards[self.current()]["totalGlobalMem"]
        return int(min(total, self.xp.get_default_memory_pool().get_limit() or total))

    def current(self) -> int:
        """The number of this thread's current GPU."""
        return int(self.xp.cuda.runtime.getDevice())

    def number_of(self, array: Any) -> int:
        """The number of the GPU that holds an array, of CuPy or of any library that CuPy can view."""
        if isinstance(array, self.xp.ndarray):
            return int(array.data.device_id)
        address = array.__cuda_array_interface__["data"][0]
        return int(self.xp.cuda.runtime.pointerGetAttributes(address).device) if address else self.current()

    def using(self, number: int | None) -> contextlib.AbstractContextManager[Any]:
        """Make a GPU the current one, unless it is None."""
        if number is None or number == self.current():
            return contextlib.nullcontext()
        return self.xp.cuda.Device(number)  # type: ignore[no-any-return]

    def device_of(self, block: Block) -> contextlib.AbstractContextManager[Any]:
        """Make the GPU that holds `block` the current one."""
        return self.using(self.number_of(block))

    def launch(
        self, kernel: Kernel, blocks: int, threads: Shape, arguments: Sequence[Any], shared: int = 0
    ) -> None:
        """Launch a kernel on device arrays, NumPy scalars, and structs as NumPy arrays of one record."""
        key = kernel, self.current()
        function = self._functions.get(key) or self._compile(key)
        if shared > _DEFAULT_SHARED:
            function.max_dynamic_shared_size_bytes = self.shared_limit
        function((blocks,), threads, tuple(arguments), shared_mem=shared)

    @contextlib.contextmanager
    def own_stream(self) -> Iterator[None]:
        """Give this thread a stream that no other is using, so that their copies and kernels overlap.

        Streams are reused because a memory pool keeps freed memory apart for each one.
        """
        idle = self._idle_streams.setdefault(self.current(), [])
        try:
            stream = idle.pop()
        except IndexError:
            stream = self.xp.cuda.Stream(non_blocking=True)
        try:
            with stream:
                yield
        finally:
            # Even after an error, its kernels may be reading arrays that the caller is about to free.
            stream.synchronize()
            idle.append(stream)

    def own_pool(self, limit: int) -> contextlib.AbstractContextManager[Any]:
        """Let this thread allocate from the pool of tasks, which may hold so many bytes of the current GPU.

        CuPy's default pool and its limit are left alone. An allocator that the user has put in its place,
        such as RMM's, may own the whole card, so the pool then draws on that.
        """
        number, source = self.current(), self.xp.cuda.get_allocator()
        found = self._pools.get(number)
        if found is None or source not in (found[0], found[1].malloc):
            is_default = source == self.xp.get_default_memory_pool().malloc
            new = source, self.xp.cuda.MemoryPool(None if is_default else source)
            with _starting:
                if self._pools.get(number) is found:
                    self._pools[number] = new
                found = self._pools[number]
        found[1].set_limit(size=limit)
        return self.xp.cuda.using_allocator(found[1].malloc)  # type: ignore[no-any-return]

    def release_pools(self) -> None:
        """Give back to each GPU what the pool of tasks holds unused."""
        for number, (_, pool) in list(self._pools.items()):
            with self.using(number):
                pool.free_all_blocks()

    def make_room(self) -> None:
        """Free what CuPy's default pool holds unused too, as CuPy itself does before it gives up."""
        self.release_pools()
        self.xp.get_default_memory_pool().free_all_blocks()

    def is_out_of_memory(self, error: Exception) -> bool:
        """Whether an array, or else a stream, a context or a kernel's code, found no room."""
        cuda = self.xp.cuda
        is_cudas = isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError)
        return isinstance(error, MemoryError) or (is_cudas and error.status == _OUT_OF_MEMORY)  # type: ignore[attr-defined]

    @contextlib.contextmanager
    def foreign_stream(self, device: int, stream: Any) -> Iterator[None]:
        """Work on another library's stream, which speaks the CUDA stream protocol."""
        with self.xp.cuda.Device(device), self.xp.cuda.Stream.from_external(stream):
            yield

    @contextlib.contextmanager
    def joined_stream(self, device: int, stream: Any) -> Iterator[None]:
        """Work on another library's stream, after what CuPy's current stream holds and before its next."""
        with self.using(device):
            own = self.xp.cuda.get_current_stream()
            with self.xp.cuda.Stream.from_external(stream) as foreign:
                foreign.wait_event(own.record())
                try:
                    yield
                finally:
                    own.wait_event(foreign.record())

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

    def address(self, block: Block) -> int:
        return block.data.ptr  # type: ignore[attr-defined, no-any-return]

    def pinned(self, shape: Shape, dtype: DType) -> Block:
        """A host array, in page-locked memory as far as the budget goes."""
        return self.pinned_pool.array(shape, dtype)

    def upload(self, host: Block) -> Block:
        """Copy a C-contiguous host array to the device and wait, so that the array may be reused."""
        block = self.xp.empty(host.shape, host.dtype)
        block.set(host)
        self.synchronize()
        return block  # type: ignore[no-any-return]

    def upload_table(self, host: Block) -> Block:
        """Upload a small array that nothing will write to, and so needs no wait."""
        if not host.ndim:  # CuPy would fill it in, which turns -0.0 into 0.0.
            return self.upload_table(host[None]).reshape(())
        return self.xp.asarray(host, order="C")  # type: ignore[no-any-return]

    def download(self, block: Block) -> Block:
        """Copy a block to pinned memory on the host."""
        host = self.pinned(block.shape, block.dtype)
        if host.size:
            with self.device_of(block):
                contiguous(block).get(out=host)  # type: ignore[attr-defined]
        return host

    def _pin(self, size: int) -> Any:
        cuda = self.xp.cuda
        try:
            return cuda.PinnedMemoryPointer(cuda.PinnedMemory(size, cuda.runtime.hostAllocPortable), 0)
        except cuda.runtime.CUDARuntimeError as error:
            if self.is_out_of_memory(error):
                raise MemoryError(f"cannot pin {size} bytes") from error
            raise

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


def is_started() -> bool:
    return _runtime is not None


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)
