"""`protofed run`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from ops_cli.display.outcome import print_job, raise_unless_finished
from ops_cli.display.terminal import print_json, say
from ops_cli.examples import locate_job
from ops_cli.local.stopping import interrupt_on_signals
from ops_cli.options import AsJson, DataSet, Device, JobFile, ModelsFolder, Overrides, StartFrom
from shared.names import some
from shared.wire.credentials import Address
from shared.wire.v1 import ops_pb2 as pb

_CLASSES_NAMED = 20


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
    from ops_cli.display.progress import show_progress
    from ops_cli.local.federation import running
    from ops_cli.local.folder import RunFolder, interrupted_job
    from ops_cli.local.plan import plan_run

    Address.parse(listen)
    begun = interrupted_job(out) if out and not overwrite else None
    plan = plan_run(locate_job(job_file), overrides or [], data, edges, start_from, begun)
    folder = RunFolder(out or Path("runs", f"{plan.job.name}-{time.strftime('%Y%m%d-%H%M%S')}"))
    verb = "Resuming" if folder.begin(plan.job, plan.data, overwrite=overwrite) else "Starting"
    say(f"{verb} {plan.job.name} in {folder.path}: a cloud and {', '.join(plan.edge_names)}")
    interrupt_on_signals()
    try:
        with running(plan, folder, listen, {"device": device, "models": models}) as federation:
            show_progress(federation.follow())
            job, rounds = federation.conclude()
    except KeyboardInterrupt:
        say(f"Stopped. The same command with --out {folder.path} carries on from here.")
        raise typer.Exit(130) from None
    if as_json:
        print_json(federation.summary(job, rounds))
    elif not job.error:
        not_learnt = _not_learnt(job, federation.untaught_classes(job))
        print_job(job, {"not learnt": not_learnt, "model": folder.model, "summary": folder.summary})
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
        parts.append(f"the scores do not cover {some(unscored, _CLASSES_NAMED)}")
    return f"{some(untaught, _CLASSES_NAMED)} ({'; '.join(parts)})"
