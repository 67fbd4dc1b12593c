"""A real Dask scheduler and two workers, all on the loopback address."""

import os
import subprocess
import sys

import pytest

import variform
from tests.support.oracles import missing
from tests.support.tuning import dense_layer, read_rows, write_schedule

HEIGHTS = range(1, 9)


@pytest.fixture
def cluster():
    try:
        import distributed
    except ImportError:
        missing("Dask is not installed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs=scheduler, **options) as local:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
        command += ["--host=127.0.0.1", "--no-nanny", "--nthreads=1"]
        command += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        # A machine of one core gets small batches, so that each worker has a turn.
        environment = os.environ | {"VARIFORM_THREADS": "1"}
        workers = [subprocess.Popen(command, env=environment) for _ in range(2)]
        try:
            local.wait_for_workers(2, timeout=120)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_lost_worker_loses_no_trial(cluster, tmp_path):
    address, workers = cluster
    database = tmp_path / "model.db"

    def kill_a_worker(report):
        if report.new_trials == 2:
            workers[0].kill()

    with pytest.warns(UserWarning) as caught:
        report = variform.tune(
            dense_layer(),
            targets=["x86-64-v2", "host", "aarch64"],
            db=database,
            budget=300,
            schedule=write_schedule(tmp_path / "own.mlir", HEIGHTS),
            scheduler=address,
            progress=kill_a_worker,
        )
    messages = " ".join(str(warning.message) for warning in caught)
    assert "is gone" in messages and "no device here can run aarch64" in messages
    assert all(variant.is_kept for variant in report.variants)
    counts = read_rows(database, "SELECT target, count(*) FROM trials GROUP BY target")
    assert dict(counts) == {variant.variant: 1 + len(HEIGHTS) for variant in report.variants}
    assert "x86-64-v2" in dict(counts)
