"""Two hosts on this machine: network namespaces with one link between them, and none to anywhere else."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

ADDRESSES = "192.0.2.1", "192.0.2.2"

# Stands in for `ssh [options] HOST COMMAND`. Like ssh, it hears nothing of the command's end once the link is cut.
_SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
setsid --wait {second} sh -c "$*" > {folder}/remote.log 2>&1 < /dev/null
[ -e {folder}/cut ] && exec sleep 600
exit 0
"""


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder):
        self.folder, self.names = folder, [f"minigrad-{os.getpid()}-{i}" for i in range(2)]
        self.ssh = folder / "ssh"
        self.ssh.write_text(_SSH.format(second=" ".join(self.on(1)), folder=folder))
        self.ssh.chmod(0o755)
        (folder / "named").write_text('#!/bin/sh\nhostname "$1" && shift && exec "$@"\n')

    def on(self, host):
        """What to put before a command to run it on a host. Its name is its address, so nothing is looked up."""
        return [
            "ip",
            "netns",
            "exec",
            self.names[host],
            "unshare",
            "--uts",
            "sh",
            f"{self.folder}/named",
            ADDRESSES[host],
        ]

    def processes(self, host):
        return [int(pid) for pid in _ip("netns", "pids", self.names[host]).split()]

    def cut(self):
        """Lose every packet from now on, with no error to tell the sender."""
        (self.folder / "cut").touch()
        for name, other in zip(self.names, reversed(ADDRESSES)):
            _ip("-n", name, "neighbour", "replace", other, "lladdr", "02:00:00:00:00:99", "dev", "link0")


def _remove(hosts, host):
    for pid in hosts.processes(host):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    _ip("netns", "delete", hosts.names[host])


@contextlib.contextmanager
def two_hosts(folder):
    """Gives None where namespaces cannot be made, which takes root on Linux."""
    if sys.platform != "linux" or os.geteuid() or not all(map(shutil.which, ["ip", "unshare", "setsid"])):
        yield None
        return
    hosts = Hosts(folder)
    with contextlib.ExitStack() as stack:
        for host, name in enumerate(hosts.names):
            if subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
                yield None
                return
            stack.callback(_remove, hosts, host)
        first, second = hosts.names
        _ip("link", "add", "link0", "netns", first, "type", "veth", "peer", "name", "link0", "netns", second)
        for name, address in zip(hosts.names, ADDRESSES):
            _ip("-n", name, "address", "add", f"{address}/24", "dev", "link0")
            for link in "lo", "link0":
                _ip("-n", name, "link", "set", link, "up")
        for _ in range(100):  # the link takes a moment
            if all("state UP" in _ip("-n", name, "link", "show", "link0") for name in hosts.names):
                break
            time.sleep(0.05)
        yield hosts
