"""Ties a child process's life to its parent's, even if the parent is killed with no chance to clean up."""

import os
import signal
import threading


def stop_when_stdin_closes() -> None:
    def wait() -> None:
        while os.read(0, 1024):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, name="tether", daemon=True).start()
