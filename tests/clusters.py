"""A real Ray cluster on loopback, with token authentication. No two of its nodes share a folder."""

import contextlib
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import psutil
from helpers import PLUGINS


class Cluster:
    """Its head computes nothing. While it lasts, the environment lets this process and its children join it."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))  # short, since it will hold Unix sockets
        self._environment = mock.patch.dict(
            os.environ,
            HOME=str(self.folder),
            RAY_TMPDIR=str(self.folder),
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(16),
            RAY_USAGE_STATS_ENABLED="0",
            # On any system, this keeps Ray on 127.0.0.1. Else it finds its address by connecting to a DNS server.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )

    def __enter__(self):
        self._environment.start()
        from ray import cluster_utils
        from ray._private import node, ray_constants

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was told to stay on loopback"
        self._ray = cluster_utils.Cluster()
        # Even with the dashboard and usage reporting off, their process would look for a cloud's metadata addresses.
        with mock.patch.object(node.Node, "start_api_server"):
            self._start(num_cpus=0, include_dashboard=False, no_monitor=True)
        self.address = self._ray.address
        return self

    def __exit__(self, *error):
        for node in self._ray.list_all_nodes()[::-1]:
            self.kill(node)
        self._ray.shutdown()
        self._environment.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def add(self, name, models, cpus=1):
        settings = {"DATA": self.folder / name, "MODELS": models, "PLUGINS": PLUGINS}
        with mock.patch.dict(os.environ, {f"LATENTLOOM_{key}": str(value) for key, value in settings.items()}):
            os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets it for each worker
            return self._start(num_cpus=cpus, node_name=name)

    def kill(self, node):
        """All of its processes at once, as when a machine loses power."""
        own = [psutil.Process(one.process.pid) for kind in node.all_processes.values() for one in kind]
        for process in [*own, *(child for parent in own for child in parent.children(recursive=True))]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._ray.remove_node(node, allow_graceful=False)

    def _start(self, **options):
        return self._ray.add_node(node_ip_address="127.0.0.1", object_store_memory=80 << 20, **options)
