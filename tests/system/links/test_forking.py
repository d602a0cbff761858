"""A process that forks with gRPC loaded may crash or hang, so none does."""

import re
import subprocess
import sys

from tests.harness.command import ROOT, protofed_json, sets
from tests.harness.proxy import LoopbackProxy
from tests.harness.startup import at_startup

WATCH = """
import os
def note(event):
    with open({path!r}, "a") as file:
        print(event, file=file)
note("start")
os.register_at_fork(before=lambda: note("fork"))
"""


def test_a_whole_run_forks_nowhere_and_keeps_clear_of_the_proxy(tmp_path):
    watch = at_startup(tmp_path, WATCH.format(path=str(tmp_path / "events")))
    flags = ("--edges", 1, "--out", tmp_path / "run", *sets("rounds=1", "learner.episodes=2"))
    with LoopbackProxy(refusal="403 Forbidden") as proxy:
        assert protofed_json("run", "digits", *flags, PROTOFED_PROXY=proxy.url, **watch)["state"] == "finished"
    assert (tmp_path / "events").read_text().split() == ["start"] * 3
    assert proxy.targets == []


def test_no_other_module_uses_what_forks():
    forking = re.compile(r"\b(os\.fork|multiprocessing|ProcessPoolExecutor|num_workers|preexec_fn|n_jobs)\b")
    packages = ("shared/protofed", "cloud_service", "edge_service", "ops_cli")
    modules = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    assert [path.name for path in modules if forking.search(path.read_text())] == ["signal_process.py"]


def test_the_process_that_decodes_signal_files_forks_without_grpc():
    script = "import sys; from edge_service.inputs import signal_formats, signal_process; print('grpc' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "False\n"
