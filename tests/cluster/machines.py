"""Machines on a network of their own, made of namespaces. This takes no privileges.

Ray looks up its machine's outside address, and may probe a cloud's metadata addresses. So it is started only here,
where no route leads out. Each machine has its own name, address, processes and disk, and cannot see the others' disks.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.live import TILETUNE, Service, environment, is_gone, wait_for

DISK = Path("/run")  # where each machine sees its own folder; this also hides the sockets of the real machine's daemons
TOKEN = "the-token-of-a-test-cluster"

_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
_HOLD = "echo ready && exec cat"
_API_PORT, _HEAD_PORT = 8000, 6379


def _hold(command, script, *arguments):
    """Runs a script in new namespaces, which last until the process's input is closed."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    options["env"] = {"PATH": _PATH}
    holder = psutil.Popen([*command, "sh", "-c", f"{script} && {_HOLD}", "sh", *map(str, arguments)], **options)
    assert holder.stdout.readline() == b"ready\n", f"this needs user namespaces and iproute2: {holder.stderr.read()}"
    return holder


class Network:
    """A switch with no uplink. Leaving it ends every process on its machines."""

    def __init__(self, folder):
        self.folder, self.machines = folder, []
        script = "ip link add name switch type bridge && ip link set switch up"
        self._holder = _hold(["unshare", "--map-root-user", "--net"], script)
        self.enter = ["nsenter", "--target", str(self._holder.pid), "--user", "--net", "--preserve-credentials"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for machine in self.machines:
            machine.power_off()
        self._holder.communicate()

    def add(self, name, **variables):
        self.machines.append(Machine(self, name, f"10.77.0.{len(self.machines) + 1}", variables))
        return self.machines[-1]

    def ip(self, arguments):
        subprocess.run([*self.enter, "ip", *arguments.split()], check=True, env={"PATH": _PATH})


class Machine:
    """`folder` is its disk, as the test sees it. With `core`, all its processes are kept to that one."""

    def __init__(self, network, name, address, variables):
        self.name, self.address, self.folder = name, address, network.folder / name
        self.core = self.ray = None
        self._network, self._boots, self._holder = network, 0, None
        self.variables = {
            "PATH": _PATH,
            "HOME": str(DISK),
            "HF_HOME": str(DISK / "hub"),
            "HF_HUB_CACHE": str(DISK / "hub"),
            "TMPDIR": str(DISK),
            "RAY_TMPDIR": str(DISK),
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            "TILETUNE_DATA_DIR": str(DISK / "data"),
        } | variables
        (self.folder / ".ray").mkdir(mode=0o700, parents=True)
        (self.folder / ".ray/auth_token").touch(mode=0o600)
        (self.folder / ".ray/auth_token").write_text(TOKEN)
        self.power_on()

    def power_on(self):
        """Starts the machine with its disk as it was left, and plugs it in."""
        network = self._network
        self._boots += 1
        number = int(self.address.rpartition(".")[2])
        self._port = f"port{number}-{self._boots}"
        namespaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = f'mount --bind "$1/$2" {DISK} && mount -t tmpfs none "$1" && hostname "$2"'
        self._holder = _hold([*network.enter, "unshare", *namespaces], script, network.folder, self.name)
        (self._init,) = self._holder.children()
        enter = ["--user", "--net", "--mount", "--uts", "--pid", "--preserve-credentials"]
        self.enter = ["nsenter", "--target", str(self._init.pid), *enter]
        mac = f"02:00:00:00:00:{number:02x}"
        network.ip(f"link add name {self._port} type veth peer name eth0 address {mac} netns {self._init.pid}")
        network.ip(f"link set {self._port} master switch up")
        script = f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up && ip link set lo up && ip route"
        routes = self.run("sh", "-c", script).stdout.splitlines()
        assert [route.split()[0] for route in routes] == ["10.77.0.0/24"], "a route leads out"

    def power_off(self):
        """Kills all of the machine's processes at once, by ending its process namespace."""
        if self._holder:
            self._init.kill()
            self._holder.communicate()
            self._holder = self.ray = None

    def restart(self):
        self.power_off()
        self.power_on()

    def unplug(self):
        """Takes the machine off the switch. Its own link stays up, so its packets vanish with no error."""
        self._network.ip(f"link set {self._port} nomaster")

    def plug_in(self):
        self._network.ip(f"link set {self._port} master switch")

    def environment(self, **variables):
        """Returns its programs' variables. Those of the real machine's Ray and proxies are left out."""
        kept = {name: value for name, value in environment().items() if not name.startswith("RAY_")}
        kept = {name: value for name, value in kept.items() if not name.lower().endswith("_proxy")}
        return kept | self.variables | variables

    def command(self, *arguments):
        return [*self.enter, *([] if self.core is None else ["taskset", "-c", str(self.core)]), *arguments]

    def run(self, *arguments, **variables):
        options = {"env": self.environment(**variables), "capture_output": True, "text": True}
        return subprocess.run(self.command(*arguments), timeout=300, **options)

    def launch(self, *arguments, **variables):
        with (self.folder / "log").open("a") as log:
            options = {"env": self.environment(**variables), "stdout": log, "stderr": log, "stdin": subprocess.DEVNULL}
            return psutil.Popen(self.command(*arguments), **options)

    def start_ray(self, head, *, cores=1, memory_bytes=2_000_000_000, **variables):
        """Starts Ray as a node of `head`'s cluster, or as the head itself, and waits until it is up."""
        arguments = [f"--node-ip-address={self.address}", f"--num-cpus={cores}", f"--memory={memory_bytes}"]
        arguments += ["--object-store-memory=100000000", "--disable-usage-stats", "--include-log-monitor=false"]
        if head is self:
            arguments += ["--head", f"--port={_HEAD_PORT}", "--include-dashboard=false", "--no-monitor"]
        else:
            arguments += [f"--address={head.ray_address}"]
        log = self.folder / "log"
        starts = log.read_text().count("Ray runtime started") if log.exists() else 0
        self.ray = self.launch(Path(sys.executable).with_name("ray"), "start", "--block", *arguments, **variables)

        def is_up():
            assert self.ray.poll() is None, log.read_text()
            return log.read_text().count("Ray runtime started") > starts

        wait_for(is_up, 300)

    def kill_ray(self):
        """Kills the Ray that `start_ray` started, and leaves the machine's other programs running."""
        processes = [self.ray, *self.ray.children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: all(map(is_gone, processes)))
        self.ray = None

    def processes(self):
        """Lists the processes in the machine's process namespace."""
        namespace, found = Path(f"/proc/{self._init.pid}/ns/pid").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace and not is_gone(process):
                    found.append(process)
        return found

    def process(self, name):
        """Returns the one process that has this in its program's name."""
        (found,) = (process for process in self.processes() if name in " ".join(process.cmdline()[:1]))
        return found

    def kept_files(self):
        """Lists what the machine holds of the work that it has been sent."""
        return [Path(folder, name) for folder, _, names in os.walk(self.folder / "data/scratch") for name in names]

    @property
    def ray_address(self):
        return f"{self.address}:{_HEAD_PORT}"

    @property
    def inside(self):
        """Returns a short path to the machine's disk, as a Unix socket needs."""
        return f"/proc/{self._init.pid}/root{DISK}"


class ServiceOnMachine(Service):
    """The service on one of the machines. The test reaches it through a relay, at a Unix socket."""

    pause_seconds = 0.8

    def __init__(self, machine, *flags, **variables):
        super().__init__(machine.folder / "data", *flags, command=machine.command(*TILETUNE))
        self.environment, self._machine = machine.environment(**variables), machine
        relay = Path(__file__).with_name("relay.py")
        self._relay = machine.launch(sys.executable, "-I", relay, DISK / "api.socket", str(_API_PORT))
        wait_for((machine.folder / "api.socket").exists)

    def __exit__(self, *_):
        self.kill(*self.started, self._relay)
        (self._machine.folder / "api.socket").unlink()

    def start(self):
        self.server = self.launch("serve", "--port", str(_API_PORT), *self.flags)
        self.url = self.server.stdout.readline().split()[-1]
        transport = httpx.HTTPTransport(uds=f"{self._machine.inside}/api.socket")
        self.http = httpx.Client(base_url=self.url, transport=transport, timeout=120, trust_env=False)
        self.http.get("/health").raise_for_status()

    def get(self, path, **query):
        """Pauses first. Most waits here are long, and asking as often as elsewhere would take much of the CPU."""
        time.sleep(self.pause_seconds)
        return super().get(path, **query)

    def nodes(self):
        return {node["name"]: node for node in self.get("/v1/system")["nodes"]}

    def wait_for_nodes(self, *machines):
        """Waits until these machines, and no others, can take work."""
        names = sorted(machine.name for machine in machines)

        def usable():
            nodes = self.get("/v1/system")["nodes"]
            return sorted(node["name"] for node in nodes if node["version"] and not node["refusal"])

        wait_for(lambda: usable() == names, 300)
