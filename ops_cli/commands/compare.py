"""`protofed compare`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ops_cli.display.terminal import print_json, print_lines, print_table, say
from ops_cli.examples import locate_job
from ops_cli.local.stopping import interrupt_on_signals
from ops_cli.options import AsJson, DataSet, Device, ModelsFolder, Overrides, StartFrom
from shared import disk
from shared.errors import BadInput, ProtofedError, suggestion

if TYPE_CHECKING:
    from ops_cli.comparing.cluster import Cluster
    from ops_cli.comparing.experiment import Arm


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
    from ops_cli.comparing import tables
    from ops_cli.comparing.comparison import Comparison
    from ops_cli.comparing.experiment import plan_arms, read_experiment
    from ops_cli.comparing.provenance import code_version, data_fingerprint
    from ops_cli.comparing.runs import Run
    from ops_cli.comparing.schedule import Schedule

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
        stack.enter_context(disk.lock(folder / ".lock", complaint))
        fingerprint = data_fingerprint(arms[0].plan)
        runs = [Run.of(arm, seed, fingerprint, folder) for seed in experiment.seeds for arm in arms]
        comparison = Comparison(experiment, runs, folder)
        left = [run for run in runs if run not in comparison.results and run.arm.name in wanted]
        say(f"{experiment.name} in {folder}: {len(comparison.results)} of {len(runs)} runs are done, {len(left)} to do")
        code = code_version()["sha256"]
        if older := sum(result["code"].get("sha256") != code for result in comparison.results.values()):
            say(f"warning: other code than this made {older} of them; a new --out repeats them", "yellow")

        options = {"device": device, "models": models and models.resolve(), "threads": threads}
        if ray and left:
            cluster, threads = stack.enter_context(_join(ray, device, fingerprint)), threads or 1
            at_once = parallel or max(cluster.places(left[0], threads), 1)
            schedule = Schedule(left, at_once, {**options, "threads": threads}, cluster.perform)
        else:
            schedule = Schedule(left, parallel or 1, options)
        interrupt_on_signals()  # only now, as Ray sets a handler of its own
        try:
            seconds = schedule.carry_out(comparison.add, only_estimate=estimate) if left else 0.0
        except KeyboardInterrupt:
            say("Stopped. The same command carries on from here.")
            raise typer.Exit(130) from None
        document = {"runs_left": len(left), "seconds": seconds} if estimate else comparison.write()

    if as_json:
        print_json(document)
    elif document.get("arms"):
        print_table([{heading.upper(): cell for heading, cell in row.items()} for row in tables.rows(document)])
        print_lines(["", tables.caption(document)])
        say(f"Wrote comparison.json, .md and .csv. For pictures: protofed report {folder} --out report.html")
    for arm, cause in schedule.failures.items():
        raise ProtofedError(f"the arm {arm} did not finish: {cause}")


def _join(address: str, device: str, data_sha256: str) -> AbstractContextManager["Cluster"]:
    if not find_spec("ray"):
        raise ProtofedError("--ray needs the extra of that name: pip install 'PATH_TO_PROTOFED[ray]'")
    from ops_cli.comparing.cluster import connected

    return connected(address, device, data_sha256)


def _chosen(arms: Sequence["Arm"], names: Sequence[str]) -> set[str]:
    """`alone` stands for every site's."""
    known = [(arm.name, "alone" if arm.kind == "alone" else arm.name) for arm in arms]
    for name in names:
        if not any(name in pair for pair in known):
            raise BadInput(f"there is no arm {name!r}; {suggestion(name, [arm.name for arm in arms])}")
    return {pair[0] for pair in known if not names or set(pair) & set(names)}
