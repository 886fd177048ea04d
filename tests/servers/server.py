"""The base class of the servers: a port, a directory, a log, and a process that cannot outlive the tests."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

from tests.programs.catalog import require_program

START_TIMEOUT_SECONDS = 180
# Below the kernel's ephemeral range, so no outgoing connection takes a port while its server restarts.
PORTS = range(20000, 32000)

_port_locks = []
# The kernel sends the parent-death signal when the spawning thread ends, so processes are spawned by a long-lived one.
_spawner = ThreadPoolExecutor(max_workers=1)


def reserve_port():
    """Returns a free loopback port, locked against other test processes until this one exits."""
    for port in random.SystemRandom().sample(PORTS, 1000):
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0gpustall-tests-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            lock.close()
        else:
            _port_locks.append(lock)
            return port
    raise RuntimeError(f"no loopback port from {PORTS.start} to {PORTS.stop - 1} is free")


def make_clean_environment(home):
    """Returns environment variables without the developer's kubeconfig, proxy or settings."""
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home), "LANG": "C.UTF-8"}


def run_command(command, *, environment, stdin="", check=True):
    """Runs `command` to completion and returns the result. With `check`, a non-zero exit code fails with the output."""
    command = [str(part) for part in command]
    result = subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True, timeout=120)
    assert not (check and result.returncode), f"{command} exited {result.returncode}:\n{result.stdout}{result.stderr}"
    return result


class Startable:
    """A context manager that calls `start()` and `close()`. It also calls `close()` if `start()` fails."""

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()


class Server(Startable):
    """A server process. Subclasses implement `build_command()` and `is_ready()`."""

    open_servers: ClassVar[list[Server]] = []  # their logs are shown when a test fails
    name = "server"
    host = "127.0.0.1"
    stop_signal = signal.SIGTERM

    def __init__(self):
        # Not under pytest's tmp_path, which is too long for a Unix socket's name.
        self.directory = Path(tempfile.mkdtemp(prefix=f"{self.name}-"))
        self.port = reserve_port()
        self.environment = make_clean_environment(self.directory)
        self.process = None
        self._log_file = self.directory / "output.log"
        self._log_file.touch()
        Server.open_servers.append(self)

    def build_command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    @property
    def url(self):
        return f"http://{self.address}"

    @property
    def pid(self):
        return self.process.pid

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def read_log(self):
        """Returns the standard output and error of all runs of the process."""
        return self._log_file.read_text(errors="replace")

    def launch(self):
        """Starts the process without waiting for it."""
        assert not self.is_running, f"{self.name} is already running"
        command = [str(part) for part in (require_program("setpriv"), "--pdeathsig=KILL", *self.build_command())]
        with self._log_file.open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            spawn = _spawner.submit(subprocess.Popen, command, env=self.environment, cwd=self.directory, **options)
            self.process = spawn.result()
        return self

    def start(self):
        self.launch()
        self.wait_until(self.is_ready, "become ready")
        return self

    def wait_until(self, predicate, description):
        """Polls `predicate`, ignoring connection errors. Fails with `description` on a timeout or process exit."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        last_error = None
        while self.is_running and time.monotonic() < deadline:
            try:
                if predicate():
                    return
            except OSError as error:
                last_error = error
            time.sleep(0.05)
        outcome = f"last error: {last_error}" if self.is_running else f"exit code {self.process.returncode}"
        raise AssertionError(f"{self.name} did not {description} ({outcome}):\n{self.read_log()[-4000:]}")

    def stop(self):
        """Sends `stop_signal` and returns the exit code, which is -9 if the process had to be killed."""
        if self.is_running:
            self.process.send_signal(self.stop_signal)
            self.process.send_signal(signal.SIGCONT)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()
        return self.process and self.process.returncode

    def kill(self):
        """Sends SIGKILL to the process group."""
        if self.is_running:
            os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()

    def restart(self):
        """Stops and starts the process, with the same port and stored state."""
        self.stop()
        return self.start()

    def close(self):
        self.kill()
        if self in Server.open_servers:
            Server.open_servers.remove(self)
            shutil.rmtree(self.directory, ignore_errors=True)
