"""The execution context of a call, and running independent tasks on threads or on Dask."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, TypeVar

import joblib

import geoclust
from geoclust import progress
from geoclust.compute import get_thread_count, limit_threads
from geoclust.errors import GeoclustError, collect_warnings
from geoclust.messages import Diagnostic
from geoclust.options.settings import ExecutionOptions

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 1  # between checks of the workers while a task is pending
TIMEOUT_KEY = "distributed.scheduler.no-workers-timeout"
DEFAULT_TIMEOUT = "60s"  # Dask's own default is to wait forever
# `resolve_name` is in the standard library, so a process without geoclust can unpickle the call.
VERSION_ATTRIBUTE = "geoclust:__version__"

SharedT = TypeVar("SharedT")
TaskT = TypeVar("TaskT")
ResultT = TypeVar("ResultT")


@contextmanager
def configure_run_and_collect_warnings(execution: ExecutionOptions) -> Iterator[list[Diagnostic]]:
    """Set the thread limit and progress reporting. Yields the list of the block's warnings."""
    with (
        collect_warnings() as diagnostics,
        limit_threads(execution.jobs),
        progress.configure_reporting(execution.progress),
    ):
        yield diagnostics


def run_tasks_on_threads_or_dask(
    function: Callable[[SharedT, TaskT], ResultT],
    shared_data: SharedT,
    tasks: Sequence[TaskT],
    execution: ExecutionOptions,
    description: str,
) -> list[ResultT]:
    """Return `function(shared_data, task)` for each of `tasks`, in order.

    The tasks run on a Dask cluster if there is one, which receives `shared_data` once, and
    otherwise on threads. `description` labels the progress report.
    """
    run_task = partial(_run_single_threaded, function, show_progress=execution.progress)
    with ExitStack() as stack:
        if (client := _get_dask_client(execution.scheduler, stack)) is None:
            outcomes = _map_on_threads(run_task, shared_data, tasks)
        else:
            outcomes = _map_on_cluster(client, run_task, shared_data, tasks)
        advance = stack.enter_context(progress.track_step(description, len(tasks)))
        results = []
        for result in outcomes:
            results.append(result)
            advance()
        return results


def _run_single_threaded(
    function: Callable[[SharedT, TaskT], ResultT],
    shared_data: SharedT,
    task: TaskT,
    show_progress: bool,
) -> ResultT:
    """Return the result of one task, run on one thread with its warnings suppressed."""
    with (
        limit_threads(1),
        progress.configure_reporting(show_progress, show_bars=False),
        collect_warnings(quiet=True),
    ):
        return function(shared_data, task)


def _map_on_threads(
    function: Callable[[SharedT, TaskT], ResultT], shared_data: SharedT, tasks: Sequence[TaskT]
) -> Iterator[ResultT]:
    """Yield each task's result, in order.

    The threads of `parallel_map` would finish their fits before Ctrl-C ends the process.
    """
    pool = joblib.Parallel(get_thread_count(), "threading", return_as="generator", batch_size=1)
    return pool(joblib.delayed(function)(shared_data, task) for task in tasks)


def _get_dask_client(address: str | None, stack: ExitStack) -> "Client | None":
    """Return a client for `address`, which `stack` closes; else the active client or None."""
    if address is None:
        try:
            return sys.modules["distributed"].get_client()
        except (KeyError, ValueError):  # Dask is not in use, or has no active client
            return None
    try:
        from distributed import Client

        return stack.enter_context(
            Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        )
    except ImportError as error:
        raise GeoclustError("dask_not_installed") from error
    except (OSError, ValueError) as error:
        raise GeoclustError("dask_unreachable", address=address, reason=error) from error


def _map_on_cluster(
    client: "Client",
    function: Callable[[SharedT, TaskT], ResultT],
    shared_data: SharedT,
    tasks: Sequence[TaskT],
) -> Iterator[ResultT]:
    """Yield each task's result, in order, and release every future on exit."""
    from distributed import worker_client

    with ExitStack() as stack:
        with suppress(ValueError):  # outside a Dask task, there is no worker slot to release
            stack.enter_context(worker_client())
        with _translate_cluster_errors():
            monitor = ClusterMonitor(client)
            if not monitor.verified_workers:
                _wait_for_first_worker(client, monitor)
        shared_future = _submit_shared_data(client, shared_data)
        futures = client.map(function, [shared_future] * len(tasks), tasks, pure=False)
        for future in [shared_future, *futures]:
            stack.callback(future.release)
        for future in futures:
            yield _wait_for_future_result(future, monitor)


class ClusterMonitor:
    """Checks the scheduler and the workers on creation, and later workers on request."""

    def __init__(self, client: "Client") -> None:
        import dask

        self.client = client
        self.timeout = dask.utils.parse_timedelta(dask.config.get(TIMEOUT_KEY) or DEFAULT_TIMEOUT)
        self.verified_workers: set[str] = set()
        try:
            version = client.run_on_scheduler(resolve_name, VERSION_ATTRIBUTE)
        except (ImportError, AttributeError) as error:
            version = error
        _check_remote_geoclust_version(version, "scheduler", client.scheduler.address)
        self.last_worker_time = time.monotonic()
        if not client.nthreads():
            progress.print_status("Waiting for the Dask cluster's first worker.")
        self.check_worker_versions_and_timeout()

    def check_worker_versions_and_timeout(self) -> None:
        """Raise if a new worker lacks this version, or after `timeout` seconds with no worker."""
        workers = set(self.client.nthreads())
        if new_workers := sorted(workers - self.verified_workers):
            versions = self.client.run(
                resolve_name, VERSION_ATTRIBUTE, workers=new_workers, on_error="return"
            )
            for address, version in versions.items():
                if not isinstance(version, OSError):  # else it died, and Dask reruns its tasks
                    _check_remote_geoclust_version(version, "worker", address)
                    self.verified_workers.add(address)
        if workers:
            self.last_worker_time = time.monotonic()
        elif time.monotonic() - self.last_worker_time > self.timeout:
            raise GeoclustError("dask_worker_timeout", timeout=self.timeout)


def _check_remote_geoclust_version(version: str | Exception, role: str, address: str) -> None:
    """Raise unless `version` (the remote `__version__`, or its import error) is the local one."""
    expected = geoclust.__version__
    if isinstance(version, Exception):
        raise GeoclustError(
            "dask_import_failed", role=role, address=address, reason=version, expected=expected
        )
    if version != expected:
        raise GeoclustError(
            "dask_version_mismatch", role=role, address=address, version=version, expected=expected
        )


def _wait_for_first_worker(client: "Client", monitor: ClusterMonitor) -> None:
    """Run a task that needs no geoclust, which makes an adaptive cluster start a worker.

    A fit would crash a worker that cannot unpickle it, before `monitor` could name the cause.
    """
    probe = client.submit(int, pure=False)
    try:
        _wait_for_future_result(probe, monitor)
    finally:
        probe.release()
    monitor.check_worker_versions_and_timeout()


def _submit_shared_data(client: "Client", shared_data: object) -> "Future":
    """Return a future of `shared_data`.

    It is a task, which the scheduler can rerun, whereas scattered data are lost with their workers.
    Its key is unique, or the end of one call could delete the same data sent by the next.
    """
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
        return client.submit(lambda: shared_data, pure=False)


def _wait_for_future_result(future: "Future[ResultT]", monitor: ClusterMonitor) -> ResultT:
    """Wait for `future` while checking the workers, and return its result or raise its error."""
    from distributed import KilledWorker
    from distributed.scheduler import NoWorkerError

    with _translate_cluster_errors():
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=POLL_INTERVAL_SECONDS)  # waits without fetching the result
            if not future.cancelled():  # else the scheduler may be gone
                monitor.check_worker_versions_and_timeout()
        if future.status != "error":
            return future.result()
        error = future.exception()
    if isinstance(error, NoWorkerError):  # the scheduler's own timeout expired first
        raise GeoclustError("dask_worker_timeout", timeout=error.timeout) from error
    if isinstance(error, KilledWorker):
        raise GeoclustError("dask_workers_died") from error
    return future.result()  # raises the fit's own error, with its traceback


@contextmanager
def _translate_cluster_errors() -> Iterator[None]:
    """Report a lost connection or a cancelled task as a `GeoclustError`."""
    try:
        yield
    except (CancelledError, OSError) as error:
        raise GeoclustError("dask_cancelled") from error
