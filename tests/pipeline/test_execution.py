"""Running tasks on a Dask cluster, including worker, scheduler and connection failures."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, WorkerPlugin

import geoclust
from geoclust import compare, regionalize
from geoclust.options.settings import ExecutionOptions
from geoclust.pipeline.execution import run_tasks_on_threads_or_dask
from tests import data
from tests.data import raises_code

ACTIVE_CLIENT = ExecutionOptions(jobs=None, progress=False, scheduler=None)


def start_cluster(n_workers):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


@pytest.fixture(scope="module")
def two_worker_cluster():
    with start_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(two_worker_cluster):
    with Client(two_worker_cluster) as active_client:
        active_client.wait_for_workers(2, timeout=120)
        yield active_client


def run_on_active_client(function, shared_data, tasks):
    return run_tasks_on_threads_or_dask(function, shared_data, tasks, ACTIVE_CLIENT, "Fitting")


def get_element(array, index):
    return array[index]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def kill_process_once(marker):
    with suppress(FileExistsError):
        marker.touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)


class KillWorkerPlugin(WorkerPlugin):
    """Kills the first worker to begin its fourth task."""

    def __init__(self, marker):
        self.marker = marker
        self.started_count = 0

    def transition(self, key, start, finish, **_):
        self.started_count += finish == "executing"
        if self.started_count == 4:
            kill_process_once(self.marker)


@pytest.mark.slow
def test_threads_and_dask_agree_despite_worker_death(tmp_path):
    frame = data.make_planted_regions(1500, signal=1)

    def compute_stability(**options):
        result = regionalize(frame, "x*", 5, "kmeans", stability=40, **options)
        return result.units[["region", "confidence", "core"]], result.regions["stability"]

    expected = compute_stability(jobs=1)
    table = compare(frame, "x*", "3:4", jobs=1).table.drop(columns="seconds")
    outcomes = [compute_stability(jobs=2)]
    with start_cluster(2) as cluster:
        with Client(cluster, set_as_default=False) as observer:
            outcomes.append(compute_stability(scheduler=cluster.scheduler_address))
            executed_counts = observer.run(lambda dask_worker: dask_worker.state.executed_count)
            assert sum(executed_counts.values()) >= 40
            observer.register_plugin(KillWorkerPlugin(tmp_path / "died"))
            outcomes.append(compute_stability(scheduler=cluster.scheduler_address))
            assert (tmp_path / "died").exists()
        with Client(cluster) as active_client:
            active_client.wait_for_workers(2, timeout=60)
            assert compare(frame, "x*", "3:4").table.drop(columns="seconds").equals(table)
    for units, regions in outcomes:
        assert units.equals(expected[0])
        assert regions.equals(expected[1])


class DependencyRecorder(SchedulerPlugin):
    name = "dependencies"

    def __init__(self):
        self.dependency_keys = set()

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *_, **__):
        if finish == "processing":
            self.dependency_keys |= {task.key for task in self.scheduler.tasks[key].dependencies}


@pytest.mark.slow
def test_each_call_submits_shared_data_once_with_unique_key(two_worker_cluster, client):
    """With a shared key, the end of one call can delete the data that the next has just sent."""
    client.register_plugin(DependencyRecorder())
    numbers = np.arange(3_000_000)  # above the size at which Dask warns
    for _ in range(2):
        assert run_on_active_client(get_element, numbers, [7, 3, 5]) == [7, 3, 5]
    assert len(two_worker_cluster.scheduler.plugins["dependencies"].dependency_keys) == 2


def wait_for_other_task(directory, number):
    """Return the process id, once the other of the two tasks has also started."""
    Path(directory, str(number)).touch()
    wait_until(Path(directory, str(1 - number)).exists)
    return os.getpid()


def test_two_tasks_run_on_different_workers(client, tmp_path):
    assert set(run_on_active_client(wait_for_other_task, tmp_path, [0, 1])) == set(
        client.run(os.getpid).values()
    )


def test_task_error_propagates_and_releases_futures(two_worker_cluster, client):
    # `caught` keeps the traceback and its futures alive, as a notebook does.
    with pytest.raises(IndexError) as caught:
        run_on_active_client(get_element, np.arange(5), [9, 1, 2])
    wait_until(lambda: not two_worker_cluster.scheduler.tasks)
    assert caught.match("index 9")


def test_nested_tasks_do_not_deadlock_full_cluster(client):
    def run_nested_tasks(first):
        return run_on_active_client(get_element, np.arange(9), [first, first + 1])

    futures = client.map(run_nested_tasks, [0, 2, 4])
    assert [future.result(timeout=120) for future in futures] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.slow
def test_shared_data_survive_loss_of_all_workers(tmp_path):
    def run_task(marker, number):
        if number == 2:
            kill_process_once(marker)
        return number, os.getpid()

    with start_cluster(1) as cluster, Client(cluster) as active_client:
        [first_pid] = active_client.run(os.getpid).values()
        numbers, pids = zip(
            *run_on_active_client(run_task, tmp_path / "died", range(5)), strict=True
        )
    assert numbers == (0, 1, 2, 3, 4)
    assert pids[2] not in (first_pid, os.getpid())


@pytest.mark.slow
def test_adaptive_cluster_starts_worker(capsys):
    frame = data.make_planted_regions(300, signal=1)
    expected = regionalize(frame, "x*", 3, "kmeans", stability=4).units["confidence"]
    with start_cluster(0) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        address = cluster.scheduler_address
        result = regionalize(
            frame, "x*", 3, "kmeans", stability=4, scheduler=address, progress=True
        )
    assert result.units["confidence"].equals(expected)
    assert "Waiting for the Dask cluster's first worker." in capsys.readouterr().err


@pytest.mark.slow
def test_task_that_kills_workers_raises_dask_workers_died():
    def run_out_of_memory(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    with start_cluster(1) as cluster, Client(cluster):
        cluster.scheduler.allowed_failures = 0
        with raises_code("dask_workers_died"):
            run_on_active_client(run_out_of_memory, None, [0])


def test_cluster_shutdown_raises_dask_cancelled():
    def close_cluster():
        wait_until(lambda: cluster.scheduler.tasks)
        cluster.close()

    with start_cluster(0) as cluster:
        execution = ExecutionOptions(jobs=None, progress=False, scheduler=cluster.scheduler_address)
        thread = threading.Thread(target=close_cluster)
        thread.start()
        with raises_code("dask_cancelled"):
            run_tasks_on_threads_or_dask(get_element, np.arange(5), [0], execution, "Fitting")
        thread.join()


@pytest.mark.parametrize("is_scheduler_configured", [False, True])
def test_cluster_without_workers_times_out(is_scheduler_configured):
    with start_cluster(0) as cluster, Client(cluster):
        if is_scheduler_configured:
            cluster.scheduler.no_workers_timeout = 0.5
        client_timeout = "100s" if is_scheduler_configured else "500ms"
        with (
            dask.config.set({"distributed.scheduler.no-workers-timeout": client_timeout}),
            raises_code("dask_worker_timeout", timeout=0.5),
        ):
            run_on_active_client(get_element, np.arange(5), [0])
        wait_until(lambda: not cluster.scheduler.tasks)


@contextmanager
def start_dask_process(directory, package_source, *arguments):
    """Run Dask's command line in a process whose geoclust package is `package_source`."""
    (directory / "geoclust").mkdir()
    (directory / "geoclust/__init__.py").write_text(package_source)
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", *map(str, arguments), *options]
    with subprocess.Popen(command, cwd=directory) as process:  # -m puts cwd first on sys.path
        try:
            yield
        finally:
            process.kill()


WRONG_INSTALLATIONS = pytest.mark.parametrize(
    ("package_source", "code", "params"),
    [
        ("raise ModuleNotFoundError(\"No module named 'geoclust'\")", "dask_import_failed", {}),
        ("__version__ = '0.0.1'", "dask_version_mismatch", {"version": "0.0.1"}),
    ],
    ids=["missing", "other version"],
)


@pytest.mark.slow
@WRONG_INSTALLATIONS
@pytest.mark.parametrize("joins_late", [False, True])
def test_worker_without_this_version_is_rejected(
    package_source, code, params, joins_late, tmp_path
):
    with start_cluster(0) as cluster, Client(cluster) as active_client:
        arguments = ["worker", cluster.scheduler_address, "--no-nanny", "--nthreads", 1]
        with start_dask_process(tmp_path, package_source, *arguments):
            if not joins_late:
                active_client.wait_for_workers(1, timeout=120)
            with raises_code(code, role="worker", expected=geoclust.__version__, **params):
                run_on_active_client(get_element, np.arange(5), [0])


@WRONG_INSTALLATIONS
def test_scheduler_without_this_version_is_rejected(package_source, code, params, tmp_path):
    path = tmp_path / "scheduler.json"
    arguments = ["scheduler", "--port", 0, "--scheduler-file", path]
    with (
        start_dask_process(tmp_path, package_source, *arguments),
        Client(scheduler_file=str(path), timeout=120),
        raises_code(code, role="scheduler", **params),
    ):
        run_on_active_client(get_element, np.arange(5), [0])


@pytest.mark.slow
def test_lost_connection_is_distinguished_from_task_os_error(tmp_path):
    """Needs a new scheduler: one that has served a `gather` has cached the original handler."""
    with start_cluster(1) as cluster, Client(cluster):
        cluster.scheduler.handlers["gather"] = lambda comm, **_: comm.abort()
        with pytest.raises(FileNotFoundError):
            run_on_active_client(wait_for_other_task, tmp_path / "missing", [0])
        with raises_code("dask_cancelled"):
            run_on_active_client(get_element, np.arange(5), [0])
