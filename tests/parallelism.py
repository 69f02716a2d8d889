"""A pytest plugin that sets the worker count for `--numprocesses=auto`, the default in pyproject.toml."""

import os
from pathlib import Path

import pytest

CLUSTER_TESTS_DIRECTORY = Path(__file__).with_name("k8s")
# Most tests wait on timers and child processes.
WORKERS_PER_CPU, MAX_WORKER_COUNT = 2, 8


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """Return 0, a serial run, for cluster tests, which share one node, and for single files or tests."""
    paths = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
    if any(not path.is_dir() or path.is_relative_to(CLUSTER_TESTS_DIRECTORY.resolve()) for path in paths):
        return 0
    return min(WORKERS_PER_CPU * os.process_cpu_count(), MAX_WORKER_COUNT)
