"""Trying jobs out: `protofed run`, `protofed compare`, `protofed report` and `protofed example`."""

import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ops_cli.commands.common import (
    AsJson,
    CloudAddress,
    DataSet,
    Device,
    JobFile,
    ModelsFolder,
    Overrides,
    ProfileFile,
    StartFrom,
    examples,
    interrupt_on_signals,
    locate_job,
)
from ops_cli.job_status import LABELS_SHOWN, print_job, raise_unless_finished, show_progress
from ops_cli.output import print_json, print_lines, print_table, say
from protofed import storage
from protofed.errors import BadInput, NotFound, ProtofedError, suggestion
from protofed.names import some
from protofed.wire.credentials import Address
from protofed.wire.v1 import ops_pb2 as pb

if TYPE_CHECKING:
    from ops_cli.compare.cluster import Cluster
    from ops_cli.compare.experiment import Arm

example_app = typer.Typer(name="example", help="The examples. `run`, `job submit` and `compare` take them by name.")


def run(
    job_file: JobFile,
    data: DataSet = None,
    edges: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many edges, and shares.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default a new folder in runs/.")] = None,
    overrides: Overrides = None,
    start_from: StartFrom = None,
    models: ModelsFolder = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run in --out.")] = False,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Port 0 takes a free one.")] = "127.0.0.1:0",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Run a job with a cloud and its edges on this machine."""
    from ops_cli.local_run import start_federation
    from ops_cli.run_folder import RunFolder, interrupted_job
    from ops_cli.run_plan import plan_run

    Address.parse(listen)
    begun = interrupted_job(out) if out and not overwrite else None
    plan = plan_run(locate_job(job_file), overrides or [], data, edges, start_from, begun)
    with RunFolder(out or Path("runs", f"{plan.job.name}-{time.strftime('%Y%m%d-%H%M%S')}")) as folder:
        verb = "Resuming" if folder.begin(plan.job, plan.data, overwrite=overwrite) else "Starting"
        say(f"{verb} {plan.job.name} in {folder.path}: a cloud and {', '.join(plan.edge_names)}")
        interrupt_on_signals()
        try:
            with start_federation(plan, folder, listen, {"device": device, "models": models}) as federation:
                federation.keep_term_lists()
                show_progress(federation.follow())
                job, rounds = federation.write_results()
        except KeyboardInterrupt:
            say(f"Stopped. The same command with --out {folder.path} carries on from here.")
            raise typer.Exit(130) from None
    if as_json:
        print_json(federation.summary(job, rounds))
    elif not job.error:
        not_learnt = _not_learnt(job, federation.untaught_classes(job))
        hashed = {"model_sha256": federation.summary(job, rounds)["model_sha256"]}
        print_job(job, {"not learnt": not_learnt, **hashed, "model": folder.model, "summary": folder.summary})
    raise_unless_finished(job)


def _not_learnt(job: pb.Job, untaught: list[str]) -> str:
    """Names the untaught classes, and says what the scores make of them."""
    if not untaught:
        return ""
    parts = [f"the model knows {len(job.classes)} of {len(job.classes) + len(untaught)} classes"]
    unscored = [name for name in untaught if name not in job.metrics_by_label]
    if len(unscored) < len(untaught):
        parts.append("the scores count the others' held-out samples as wrong")
    if unscored:
        parts.append(f"the scores do not cover {some(unscored, LABELS_SHOWN)}")
    return f"{some(untaught, LABELS_SHOWN)} ({'; '.join(parts)})"


def compare(
    file: Annotated[Path, typer.Argument(metavar="EXPERIMENT.yaml", help="A file, or the name of an example.")],
    data: DataSet = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default runs/NAME. It resumes.")] = None,
    overrides: Overrides = None,
    only: Annotated[list[str] | None, typer.Option("--arm", metavar="NAME", help="Run only this. Repeatable.")] = None,
    seeds: Annotated[list[int] | None, typer.Option("--seed", metavar="N", help="For the file's. Repeatable.")] = None,
    parallel: Annotated[int | None, typer.Option(min=1, max=64, metavar="N", help="Runs at once.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, metavar="N", help="For each edge.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the runs over this Ray cluster.")] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Stop once the time is estimated.")] = False,
    start_from: StartFrom = None,
    models: ModelsFolder = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Run a job's variants over several seeds, beside each site alone and all data pooled."""
    from ops_cli.compare import results
    from ops_cli.compare.experiment import plan_arms, read_experiment
    from ops_cli.compare.runs import Run, code_version, data_fingerprint
    from ops_cli.compare.schedule import Schedule

    if ray and estimate:
        raise BadInput("--estimate times the first rounds on this machine: leave out --ray")
    experiment = read_experiment(locate_job(file), seeds or ())
    folder = out or Path("runs", experiment.name)
    if data and folder.resolve().is_relative_to(data.resolve()):
        raise BadInput(f"{folder} lies in the data folder, and would be read as data: choose an --out outside it")
    arms = plan_arms(experiment, overrides or [], data, start_from and start_from.resolve())
    wanted = _chosen(arms, only or [])
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        complaint = f"another run or comparison is using {folder}: choose another --out"
        stack.enter_context(storage.lock(folder / ".lock", complaint))
        fingerprint = data_fingerprint(arms[0].plan)
        runs = [Run.of(arm, seed, fingerprint, folder) for seed in experiment.seeds for arm in arms]
        comparison = results.Comparison(experiment, runs, folder)
        for finished in comparison.results:
            finished.delete_state()  # in case a command was killed just as the run finished
        left = [run for run in runs if run not in comparison.results and run.arm.name in wanted]
        say(f"{experiment.name} in {folder}: {len(comparison.results)} of {len(runs)} runs are done, {len(left)} to do")
        code = code_version()["sha256"]
        if older := sum(result["code"].get("sha256") != code for result in comparison.results.values()):
            say(f"warning: other code than this made {older} of them; a new --out repeats them", "yellow")

        options = {"device": device, "models": models and models.resolve(), "threads": threads}
        if ray and left:
            cluster, threads = stack.enter_context(_join_cluster(ray, device)), threads or 1
            at_once = parallel or max(cluster.places(left[0], threads), 1)
            schedule = Schedule(left, at_once, {**options, "threads": threads}, cluster.execute)
        else:
            schedule = Schedule(left, parallel or 1, options)
        interrupt_on_signals()  # only now, as Ray sets a handler of its own
        try:
            seconds = schedule.run(comparison.add, only_estimate=estimate) if left else 0.0
        except KeyboardInterrupt:
            say("Stopped. The same command carries on from here.")
            raise typer.Exit(130) from None
        document = {"runs_left": len(left), "seconds": seconds} if estimate else comparison.write()

    if as_json:
        print_json(document)
    elif document.get("arms"):
        print_table([{heading.upper(): cell for heading, cell in row.items()} for row in results.rows(document)])
        print_lines(["", results.caption(document)])
        say(f"Wrote comparison.json, .md and .csv. For pictures: protofed report {folder} --out report.html")
    for arm, cause in schedule.failures.items():
        raise ProtofedError(f"the arm {arm} did not finish: {cause}")


def _join_cluster(address: str, device: str) -> AbstractContextManager["Cluster"]:
    if not find_spec("ray"):
        raise ProtofedError("--ray needs the extra of that name: pip install 'PATH_TO_PROTOFED[ray]'")
    from ops_cli.compare.cluster import connected

    return connected(address, device)


def _chosen(arms: Sequence["Arm"], names: Sequence[str]) -> set[str]:
    """The arms that --arm names, or all of them. `alone` stands for every site's baseline."""
    known = [(arm.name, "alone" if arm.kind == "alone" else arm.name) for arm in arms]
    for name in names:
        if not any(name in pair for pair in known):
            raise BadInput(f"there is no arm {name!r}; {suggestion(name, [arm.name for arm in arms])}")
    return {pair[0] for pair in known if not names or set(pair) & set(names)}


def report(
    subject: Annotated[
        str, typer.Argument(metavar="RUN_OR_JOB", help="A run's or a comparison's folder, or a job's name at a cloud.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write it. - is standard output.")],
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    readings: Annotated[bool, typer.Option("--readings", help="Draw the readings of a run's recording too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a run's, a job's or a comparison's charts to one self-contained HTML file."""
    from cloud_service.reports.page import report_page
    from ops_cli.report import gather

    piped = str(out) == "-"
    if piped and as_json:
        raise BadInput("--out - and --json both want standard output: drop one")
    if not piped and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise BadInput(f"--out {out} is not an HTML file's name: try report.html")  # so it replaces no result either
    found = gather(subject, profile, cloud, readings=readings)
    content = report_page(found.name, found.model_dump(mode="json")).content
    if found.lacking:
        say(found.lacking, "yellow")
    for recording in found.recordings:
        held = "holds its readings" if readings else "holds none of its readings: --readings adds them"
        say(f"The report draws the events of {recording.title}, and {held}.")
    if piped:
        sys.stdout.buffer.write(content)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    storage.write_bytes(out, content)
    if as_json:
        print_json({"name": found.name, "out": str(out), "bytes": len(content)})
    else:
        say(f"Wrote {out}")


@example_app.command("list")
def list_examples(as_json: AsJson = False) -> None:
    """List the example jobs and experiments."""
    about = {name: path.read_text("utf-8").partition("\n")[0].removeprefix("# ") for name, path in examples().items()}
    if as_json:
        print_json([{"name": name, "description": text} for name, text in about.items()])
    else:
        print_table([{"EXAMPLE": name, "DESCRIPTION": text} for name, text in about.items()])


@example_app.command("show")
def show_example(name: str) -> None:
    """Print an example's job file, to start your own from."""
    paths = examples()
    if name not in paths:
        raise NotFound(f"there is no example named {name!r}; {suggestion(name, paths)}")
    print(paths[name].read_text("utf-8"), end="")
