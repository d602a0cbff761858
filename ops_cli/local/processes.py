"""The child processes of a local run: their logs, their warnings, their deaths and their end."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from ops_cli.display.terminal import say
from shared.errors import ProtofedError
from shared.wire.proxy import DIRECT, choose_proxy

_STOP_SECONDS = 5


class Child:
    def __init__(self, name: str, arguments: Sequence[object], secrets: Mapping[str, str], log: Path) -> None:
        self.name = name
        self.log = log
        self.warnings: list[str] = []
        self._last_line = ""
        # The user's own PROTOFED_* variables describe another cloud or edge.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PROTOFED_")}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ops_cli", *map(str, arguments), "--tethered"],
            env={**environment, "PROTOFED_PROXY": DIRECT, **secrets},  # https_proxy stays, for the model hub
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches the parent alone, which stops the children in order
        )
        self._reader = threading.Thread(target=self._read, name=name, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as output, self.log.open("a", buffering=1) as log:
            for line in output:
                log.write(line)
                self._last_line = line.strip()
                _, found, warning = self._last_line.partition(" WARNING ")
                if found and not warning.endswith("(still trying)"):
                    self.warnings.append(warning)

    def check(self) -> None:
        """Raise the child's error if it has ended."""
        status = self.process.poll()
        if status is None:
            return
        self._reader.join(_STOP_SECONDS)
        if status < 0:
            hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
            cause = f"was killed by {signal.Signals(-status).name}{hint}"
        else:
            cause = f"stopped: {self._last_line.removeprefix('error: ')}" if status else "was told to stop"
        raise ProtofedError(f"{self.name} {cause} (log: {self.log})")


class Children:
    """On leaving the `with` block, however that happens, none of them is left."""

    def __init__(self, logs: Path, stop: threading.Event | None = None) -> None:
        self._logs = logs
        self._stop = stop
        self._children: list[Child] = []
        self._shown: set[str] = set()
        logs.mkdir(exist_ok=True)
        choose_proxy(DIRECT)  # from here on, this process's cloud is one of them

    def start(self, name: str, *arguments: object, **secrets: str) -> None:
        """Run `protofed ARGUMENTS`. Secrets go in the environment, where other users cannot list them."""
        self._children.append(Child(name, arguments, secrets, self._logs / f"{name}.log"))

    def check(self) -> None:
        """Pass on new warnings, each once however many edges give it, and raise if a child has ended."""
        if self._stop and self._stop.is_set():
            raise KeyboardInterrupt
        for child in self._children:
            while child.warnings:
                if (warning := child.warnings.pop(0)) not in self._shown:
                    self._shown.add(warning)
                    say(f"warning: {warning}", style="yellow")
            child.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        processes = [child.process for child in reversed(self._children)]
        try:
            for process in processes:
                process.terminate()
            deadline = time.monotonic() + _STOP_SECONDS
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(deadline - time.monotonic())
        finally:
            for process in processes:
                process.kill()
                process.wait()
