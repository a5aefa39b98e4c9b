"""Compiling Numba kernels, and running them on a shared thread pool."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar, cast

import joblib
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.typing import Signature
from numba.extending import intrinsic, is_jitted
from threadpoolctl import ThreadpoolController

from geoclust import progress
from geoclust.version import __version__

T = TypeVar("T")
R = TypeVar("R")
SumTuple = TypeVar("SumTuple", bound=tuple[object, ...])
CompiledFunction = TypeVar("CompiledFunction", bound=Callable[..., object])

# Sums may be reordered so that they vectorize; NaN and infinity keep their IEEE semantics.
_FLOAT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def kernel(function: CompiledFunction) -> CompiledFunction:
    """Compile `function` without the GIL, and cache it on disk if a directory is writable."""
    # Cache files are named after the function and survive an upgrade. Numba unpickles their
    # argument types before it checks their age, which fails if a named tuple was renamed.
    function.__qualname__ += "_v" + __version__.replace(".", "_")
    compiled = numba.njit(nogil=True, **_FLOAT_OPTIONS)(function)
    if is_jitted(compiled):
        with suppress(RuntimeError):
            compiled.enable_caching()
    return cast(CompiledFunction, compiled)


def inlined(function: CompiledFunction) -> CompiledFunction:
    """Compile a small `function` for inlining into the kernels that call it."""
    return cast(CompiledFunction, numba.njit(inline="always", **_FLOAT_OPTIONS)(function))


def _define_prefetch_intrinsic(
    _: object, array: types.Array, flat_index: types.Integer
) -> tuple[Signature, Callable]:
    """Return the signature and code generator that prefetch an element of a C-ordered array."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> None:
        data_pointer = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data_pointer, [args[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The arguments select a read, maximum temporal locality and the data cache.
        builder.call(prefetch, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return numba.void(array, numba.intp), generate_code


prefetch_element = cast(Callable[[object, int], None], intrinsic(_define_prefetch_intrinsic))
PREFETCH_DISTANCE = 16  # loop iterations between a prefetch and the random access that needs it


@inlined
def prefetch_row(table: np.ndarray, row: int) -> None:
    """Prefetch each cache line of `table[row]`, which has 8-byte elements."""
    n_columns = table.shape[1]
    for column in range(0, n_columns, 8):
        prefetch_element(table, row * n_columns + column)
    if n_columns % 8:
        prefetch_element(table, row * n_columns + n_columns - 1)


_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)


class _CompileListener(event.Listener):
    """Reports the first compilation of a kernel. Numba emits the event only on a cache miss."""

    has_reported = False

    def on_start(self, compile_event: event.Event) -> None:
        if self.has_reported:
            return
        dispatcher = compile_event.data["dispatcher"]
        if not dispatcher.__module__.startswith("geoclust."):
            return
        self.has_reported = True
        frequency = "the first time only"
        if isinstance(dispatcher._cache, NullCache):
            frequency = "each time, unless NUMBA_CACHE_DIR names a folder that can be written"
        progress.print_status(f"Compiling kernels for this machine: a few seconds, {frequency}.")

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileListener())


@cache
def _count_cpu_cores() -> int:
    return joblib.cpu_count()


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _get_thread_pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads, thread_name_prefix="geoclust")


class _BlasLimiter:
    """Limits BLAS to one thread, so that it does not compete with the thread pool.

    The limit is process-wide and therefore reference-counted: the first of several concurrent
    fits sets it, and the last restores the original value.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.n_users = 0
        self.active_limit = ExitStack()

    @contextmanager
    def limit_to_one_thread(self) -> Iterator[None]:
        with self.lock:
            if self.n_users == 0:
                blas = _get_threadpool_controller().select(user_api="blas")
                self.active_limit.enter_context(blas.limit(limits=1))
            self.n_users += 1
        try:
            yield
        finally:
            with self.lock:
                self.n_users -= 1
                if self.n_users == 0:
                    self.active_limit.close()


_blas_limiter = _BlasLimiter()


def _reset_threading_after_fork() -> None:
    """Discard the pool and the lock, which a forked child inherits without their threads."""
    _get_thread_pool.cache_clear()
    _blas_limiter.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_threading_after_fork)


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Use `n_jobs` threads inside the block: -1 for every core, None for the current limit."""
    if n_jobs is None:
        n_threads = _thread_limit.get()
    else:
        n_threads = n_jobs if n_jobs > 0 else _count_cpu_cores()
    token = _thread_limit.set(n_threads)
    try:
        with _blas_limiter.limit_to_one_thread():
            yield
    finally:
        _thread_limit.reset(token)


def get_thread_count() -> int:
    return _thread_limit.get() or _count_cpu_cores()


def parallel_map(
    function: Callable[[T], R], items: Iterable[T], *, use_threads: bool = True
) -> list[R]:
    """Return `function` of each item, in order. On threads, `function` must release the GIL."""
    items = list(items)
    if not use_threads or len(items) < 2 or get_thread_count() == 1:
        return [function(item) for item in items]
    context = copy_context()
    context.run(_thread_limit.set, 1)  # a nested call that waited for the pool would deadlock
    pool = _get_thread_pool(get_thread_count())
    return list(pool.map(lambda item: context.copy().run(function, item), items))


def run_concurrently(
    first: Callable[[], T], second: Callable[[], R], *, use_threads: bool = True
) -> tuple[T, R]:
    """Return the results of the tasks `first` and `second`."""
    results = parallel_map(lambda task: task(), [first, second], use_threads=use_threads)
    return cast(T, results[0]), cast(R, results[1])


def sum_tuples_elementwise(results: Iterable[SumTuple]) -> SumTuple:
    """Return the elementwise sum of tuples, such as the partial sums of batches."""
    return cast(SumTuple, tuple(sum(terms) for terms in zip(*results, strict=True)))


def make_batch_slices(n_items: int, batch_size: int) -> list[slice]:
    """Return slices that cover `range(n_items)`, and at least one.

    They are independent of the thread count, so sums over the batches are too.
    """
    starts = range(0, max(n_items, 1), batch_size)
    return [slice(start, min(start + batch_size, n_items)) for start in starts]
