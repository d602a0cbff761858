"""Runs a reader, and fails unless it returns or refuses cleanly, quickly and in little memory."""

import json
import subprocess
import sys
import time
import tracemalloc

from protofed.errors import ProtofedError
from tests.harness.command import ROOT

MIB = 1024**2

_MEASURED = """
import json, re, resource, sys
from pathlib import Path
from protofed.errors import ProtofedError
{imports}
for path in map(Path, sys.argv[1:]):
    try:
        {call}
        message = ""
    except ProtofedError as error:
        message = str(error)
    # Its own ru_maxrss would start at that of the test process.
    own = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps([message, max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024]))
"""


def attempt(read, *arguments, naming="", mib=16, seconds=3):
    """The result, or the refusal. The seconds are the processor's, so a busy machine fails no test."""
    tracemalloc.start()
    began = time.thread_time()
    try:
        outcome = read(*arguments)
    except ProtofedError as error:
        outcome = error
    finally:
        spent, peak = time.thread_time() - began, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < mib * MIB
    assert spent < seconds
    if isinstance(outcome, ProtofedError):
        assert naming in str(outcome)
        assert 20 < len(str(outcome)) < 2000
    return outcome


def refusal(read, *arguments, **bounds):
    outcome = attempt(read, *arguments, **bounds)
    assert isinstance(outcome, ProtofedError)
    return str(outcome)


def in_a_process(imports, call, *paths):
    """For each path the refusal, if any, and the peak of resident memory so far in MiB, which counts native code's."""
    script = _MEASURED.format(imports=imports, call=call)
    output = subprocess.check_output([sys.executable, "-c", script, *map(str, paths)], cwd=ROOT, text=True)
    return [json.loads(line) for line in output.splitlines()]
