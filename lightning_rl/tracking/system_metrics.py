"""Sample the machine with MLflow's monitors, as its variables ask.

MLflow's own thread writes straight to the store, and ends at the first outage.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lightning_rl.tracking import store

_DEFAULT_SECONDS = 10.0


@contextmanager
def system_metrics(log: Callable[[dict[str, float]], None]) -> Iterator[None]:
    """Call `log` from a thread during the block, if MLflow's system metrics are turned on."""
    if os.environ.get("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING", "").lower() not in ("true", "1"):
        yield
        return
    store.import_mlflow()
    from mlflow import environment_variables as variables

    seconds = variables.MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL.get() or _DEFAULT_SECONDS
    samples = variables.MLFLOW_SYSTEM_METRICS_SAMPLES_BEFORE_LOGGING.get() or 1
    node = variables.MLFLOW_SYSTEM_METRICS_NODE_ID.get()
    prefix = f"system/{node}/" if node else "system/"
    monitors, stop = _monitors(), threading.Event()

    def take_means() -> dict[str, float]:
        means: dict[str, float] = {}
        for monitor in monitors:
            means |= monitor.aggregate_metrics()
            monitor.clear_metrics()
        return {prefix + name: float(value) for name, value in means.items()}

    def sample() -> None:
        for monitor in monitors:
            monitor.collect_metrics()

    def watch() -> None:
        sample()
        take_means()  # CPU use is measured since the last sample, so the first has none
        is_last = False
        while not is_last:
            for _ in range(samples):
                is_last = stop.wait(seconds)
                sample()
                if is_last:
                    break
            log(take_means())

    thread = threading.Thread(target=watch, name="system-metrics", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _monitors() -> list[Any]:
    from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
    from mlflow.system_metrics.metrics.disk_monitor import DiskMonitor
    from mlflow.system_metrics.metrics.gpu_monitor import GPUMonitor
    from mlflow.system_metrics.metrics.network_monitor import NetworkMonitor

    monitors = [CPUMonitor(), DiskMonitor(), NetworkMonitor()]
    with suppress(RuntimeError):  # there is no NVIDIA driver
        monitors.append(GPUMonitor())
    return monitors
