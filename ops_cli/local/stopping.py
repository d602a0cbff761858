"""The ways in which a process is told to stop."""

import os
import signal
import threading


def interrupt_on_signals() -> None:
    """Raise KeyboardInterrupt on SIGTERM, and on SIGINT even in a script's background job, which starts deaf to it."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def stop_when_stdin_closes() -> None:
    """Tie this process's life to its parent's, even if the parent is killed with no chance to clean up."""

    def wait() -> None:
        while os.read(0, 1024):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, name="tether", daemon=True).start()
