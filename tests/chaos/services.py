"""A cloud or an edge in a process that is stopped, killed and started again on the same state."""

import os
import signal
import time

from tests.harness.command import start

ONE_THREAD_OFFLINE = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1, "HF_HUB_OFFLINE": 1}


def soon(condition, seconds=180):
    """As `wait_for`, which looks too seldom for steps that take milliseconds."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.004)
    return value


class Service:
    def __init__(self, state, arguments, greeting):
        self.name = state.name
        self.state = state
        self.variables = dict(ONE_THREAD_OFFLINE)
        self._command = (*arguments, "--state", state)
        self._greeting = greeting
        self._process = None
        self._logs = []

    @property
    def log(self):
        """Of its latest start."""
        return self._logs[-1].read_text()

    def run(self):
        """Start it if it is dead, and let it go on if it is held."""
        if self._process:
            self._process.send_signal(signal.SIGCONT)
        else:
            self._logs.append(self.state.with_name(f"{self.name}-{len(self._logs) + 1}.log"))
            self._process = start(*self._command, log=self._logs[-1], **self.variables)

    def hold(self):
        self.check()
        if self._process:
            self._process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def ready(self):
        self.check()
        return self._greeting in self.log

    def check(self):
        assert not self._process or self._process.poll() is None, f"{self.name} ended by itself:\n{self.log}"

    def close(self):
        """The exit status, or None if it was dead already."""
        process, self._process = self._process, None
        if process:
            process.kill()
        return process and process.wait()

    def signal_kill(self):
        self._process.kill()


def kill_together(victims):
    for victim in victims:
        victim.signal_kill()
    for victim in victims:
        assert victim.close() == -signal.SIGKILL, f"{victim.name} ended by itself:\n{victim.log}"
