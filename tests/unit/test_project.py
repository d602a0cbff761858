"""What must stay in step: dependencies, stubs, imports and docs."""

import re
import subprocess
import sys
import tomllib

import pytest
import typer.main

from ops_cli.main import app
from protofed import limits
from protofed.job.encoders import EncoderChoice
from protofed.job.learners import LearnerChoice
from protofed.job.policies import Bounds, ClassRules, FileRules, Promotion, Quorum, Retention, Unknown
from protofed.job.scenarios import ImageScenario, InboxScenario, TextScenario
from protofed.job.spec import JobSpec, Scoring, Uploads
from tests.harness.command import ROOT

DECLARED = dict(
    entry.split(">=") for entry in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
)


def names(path):
    return set(re.findall(r"^[\w-]+", (ROOT / path).read_text(), re.MULTILINE))


def test_the_locks_cover_the_declared_dependencies_and_the_clouds_has_no_torch():
    assert names("requirements/cloud.in") < DECLARED.keys() <= names("requirements/edge.lock")
    assert "torch" not in names("requirements/cloud.lock") >= names("requirements/cloud.in")


def test_the_lowest_declared_versions_are_those_that_the_stubs_demand():
    stubs = ROOT / "shared/protofed/wire/v1"
    assert f"GRPC_GENERATED_VERSION = '{DECLARED['grpcio']}'" in (stubs / "ops_pb2_grpc.py").read_text()
    assert f"Protobuf Python Version: {DECLARED['protobuf']}\n" in (stubs / "ops_pb2.py").read_text()


def test_the_cloud_and_the_cli_import_no_torch():
    script = "import sys, cloud_service.server, ops_cli.main, ops_cli.run_plan; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_the_cli_starts_without_the_libraries_that_only_some_commands_need():
    slow = {"numpy", "pydantic", "yaml", "cryptography", "ray"}
    script = f"import sys, ops_cli.main; print(*{slow} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


def commands(command, words=()):
    if not hasattr(command, "commands"):
        yield " ".join(words), command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*words, name))


def test_the_docs_name_every_command_and_flag():
    page = (ROOT / "docs/cli.md").read_text()
    for name, command in commands(typer.main.get_command(app)):
        flags = [flag for p in command.params if not getattr(p, "hidden", False) for flag in p.opts if flag[0] == "-"]
        assert [word for word in (name, *flags) if word not in page] == []


SECTIONS = [JobSpec, Scoring, ClassRules, Unknown, Promotion, ImageScenario, TextScenario, InboxScenario]
SECTIONS += [FileRules, Quorum, Bounds, Retention, Uploads]


@pytest.mark.parametrize("settings", [*SECTIONS, *LearnerChoice.built_in.values(), *EncoderChoice.built_in.values()])
def test_the_docs_explain_every_job_key(settings):
    page = (ROOT / "docs/job-file.md").read_text()
    assert [key for key in settings.model_fields if not re.search(rf"[`.]{key}[`.]", page)] == []


def test_the_docs_state_every_limit():
    stated = re.findall(r"\| ([\d,]+)( [KMG]iB| million)?.* \| `(\w+)` \|", (ROOT / "docs/limits.md").read_text())
    units = {"": 1, " KiB": 1024, " MiB": 1024**2, " GiB": 1024**3, " million": 10**6}
    found = {name: int(number.replace(",", "")) * units[unit] for number, unit, name in stated}
    assert found == {name: value for name, value in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_in_the_docs_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.+)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text())
    assert set(listed) == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_tour_names_only_what_its_files_define():
    steps = (ROOT / "docs/tour.md").read_text().partition("\n## ")[2]
    source = "".join((ROOT / file).read_text() for file in re.findall(r"\]\(\.\./(\S+?\.py)\)", steps))
    named = {part for name in re.findall(r"`([\w.]+)`", steps) for part in name.split(".")}
    assert len(named) > 20
    assert named - set(re.findall(r"(?:class|def) (\w+)", source)) == set()
