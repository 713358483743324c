"""A two-node Ray cluster that can reach nothing but itself.

Starting Ray probes cloud metadata addresses, so the script that uses this moves itself into a
network namespace with only loopback first.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def isolate():
    """Runs this script again in a namespace of its own, unless it is there already."""
    if os.environ.get("RLKIT_ISOLATED") != "1":
        flags = "-n" if os.geteuid() == 0 else "-rn"
        command = ["unshare", flags, sys.executable, *sys.argv]
        os.execvpe("unshare", command, {**os.environ, "RLKIT_ISOLATED": "1"})
    links = subprocess.check_output(["ip", "-o", "link", "show", "up"], text=True)
    assert not links, f"this is no fresh namespace:\n{links}"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert "lo" in dict(socket.if_nameindex()).values()


def add_node(cluster, **resources):
    return cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, **resources)


@contextlib.contextmanager
def two_nodes(**resources):
    """Gives the cluster and its second node. Each node has one CPU."""
    isolate()
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RLKIT_PYTHON=sys.executable,
        )
        os.environ.pop("RAY_ADDRESS", None)
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            add_node(cluster, num_cpus=1, **resources)
            yield cluster, add_node(cluster, num_cpus=1)
        finally:
            cluster.shutdown()
