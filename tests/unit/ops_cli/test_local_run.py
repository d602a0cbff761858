"""What a local run makes of its children's output."""

import re
import subprocess
import sys

import pytest

from ops_cli.local_run import read_log_line

SERVICE = """
import logging, sys
from edge_service.agent import cloud_client
from protofed.logs import LogFormat, start_logging

start_logging(LogFormat(sys.argv[1]))
log = logging.getLogger("edge_service.inputs")
log.info("read the class ' WARNING lamp'")
log.warning("skipped {苏州}\\n.png (still trying)")
cloud_client.log.warning("the cloud is busy")
log.error("a bug", exc_info=KeyError("x"))
"""


def output(log_format):
    command = [sys.executable, "-c", SERVICE, log_format]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines(keepends=True)


@pytest.fixture(scope="module")
def json_lines():
    return output("json")


def test_the_log_file_reads_as_a_services_own_text_log(json_lines):
    def timeless(lines):
        return re.sub(r"(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d ", "TIME ", "".join(lines))

    assert timeless(read_log_line(line)[0] for line in json_lines) == timeless(output("text"))


def test_a_warning_is_known_by_its_level_and_a_retry_by_its_logger_whatever_their_words(json_lines):
    warning = r"skipped {苏州}\n.png (still trying)"
    assert [read_log_line(line)[1] for line in json_lines] == [None, warning, None, None]
    assert read_log_line(f"Downloading: 40%{json_lines[1]}")[1] == warning


@pytest.mark.parametrize("line", ["error: no device\n", "\n", '{"level": "warning"}\n', "{1, 2}\n", '{"time": 3}\n'])
def test_other_output_is_logged_as_it_is(line):
    assert read_log_line(line) == (line, None)
