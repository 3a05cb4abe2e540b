import subprocess
import sys
import time

import numpy as np
import pytest

import sonofuse as sf


@pytest.fixture(scope="session")
def study(tmp_path_factory, heartbeat):
    """A simulated pair with its labels, and six small images, in a folder named for a patient."""
    folder, rng = tmp_path_factory.mktemp("study") / "Zyxwv, Jane", np.random.default_rng(0)
    images = {"echo": heartbeat.at(0).pair.echo, "ct": heartbeat.scan.image, "labels": heartbeat.scan.labels}
    for number in range(6):
        images[f"small{number}"] = np.repeat([30, 90], 32) * rng.gamma(8, 1 / 8, (48, 64, 64)).astype(
            np.float32
        )
    for name, image in images.items():
        sf.write(image, folder / f"{name}.nii")
    return folder


@pytest.fixture
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return found

    return wait


@pytest.fixture
def cluster(tmp_path, wait_for):
    """A real scheduler and two workers, on loopback. It gives the scheduler's address and the workers."""
    from distributed import Client

    def start(program, *options):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{program}",
            "--scheduler-file",
            str(file),
            *options,
        ]
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        processes.append(subprocess.Popen([*command, *local], cwd=tmp_path, stderr=subprocess.DEVNULL))

    file, processes = tmp_path / "scheduler.json", []
    try:
        start("dask_scheduler", "--port", "0")
        for _ in range(2):
            start("dask_worker", "--no-nanny", "--nthreads", "1", "--local-directory", str(tmp_path))
        wait_for(file.exists)
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2, 120)
            address = client.scheduler.address
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
