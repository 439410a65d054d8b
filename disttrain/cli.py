"""The command line. Each command imports what it needs, so that --help answers at once."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import click

from disttrain.errors import JobError, SpecError
from disttrain.extras import require
from disttrain.locations import FILE_SCHEMES, check_location

REFUSED = 2  # as for a mistake in the command itself; 1 is for a job that ran and failed
_FOR_PAGES = ("jinja2", "matplotlib", "pyarrow")


def _usual_claims() -> Path:
    from disttrain.environment import claims_folder

    return claims_folder(os.environ)


_manifest = click.argument("file", type=click.File("rb"))
_job_name = click.option("--job", "name", metavar="NAME", help="The job, if FILE holds several.")
_settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="PATH=VALUE",
    help="Change a field, as in xgboost.rounds=50 or data.ignore[0]=id. May be repeated.",
)
_claims = click.option(
    "--claims",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=_usual_claims,
    metavar="DIR",
    help="Take pvc://claim/path to be DIR/claim/path. By default $DISTTRAIN_CLAIMS, or here.",
)
_context = click.option(
    "--context", metavar="NAME", help="By default the kubeconfig's current one."
)
_kubeconfig = click.option(
    "--kubeconfig", metavar="FILE", help="By default $KUBECONFIG, or ~/.kube/config."
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # Our parent may have left these ignored, as a shell leaves SIGINT for a background job.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            return super().invoke(ctx)
        except JobError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(REFUSED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="disttrain")
def main() -> None:
    """One manifest takes a table to an exact model, on a laptop or on Kubernetes.

    FILE is a DistTrainingJob manifest, or - for standard input.
    """


@main.command()
@_manifest
@_job_name
@_settings
@_claims
def run(file: BinaryIO, name: str | None, settings: tuple[str, ...], claims: Path) -> None:
    """Run a job as processes on this machine.

    After Ctrl-C or a failure, the same command goes on from the last checkpoint.
    """
    from disttrain.job_file import load_job
    from disttrain.local.runner import run_job

    sys.exit(run_job(load_job(file, settings, name), claims).tell())


@main.command()
@_manifest
@_job_name
@_settings
@click.option("--detach", is_flag=True, help="Return as soon as the job is stored.")
@click.option("--replace", is_flag=True, help="Delete a job of that name, even one that runs.")
@click.option("-n", "--namespace", metavar="NAME", help="By default the job's, or the context's.")
@_context
@_kubeconfig
def submit(
    file: BinaryIO,
    name: str | None,
    settings: tuple[str, ...],
    detach: bool,
    replace: bool,
    **where: str | None,
) -> None:
    """Run a job on a cluster, and follow it to its end.

    A `function` file goes along. Ctrl-C leaves the job running; the same command follows it again.
    """
    from disttrain.job_file import load_job

    job = load_job(file, settings, name)
    _prepare_cluster_client("submit")
    from disttrain.cluster.client import ClusterChoice
    from disttrain.cluster.command import submit_job

    sys.exit(submit_job(job, ClusterChoice(**where), detach=detach, replace=replace).tell())


@main.command()
@click.argument("job")
@click.option(
    "--rank",
    "ranks",
    type=click.IntRange(min=0),
    multiple=True,
    metavar="N",
    help="Only this rank. May be repeated.",
)
@click.option("--tail", type=click.IntRange(min=0), metavar="N", help="Each rank's last N lines.")
@click.option("-f", "--follow", is_flag=True, help="Go on, through restarts, until the job ends.")
@click.option("-n", "--namespace", metavar="NAME", help="By default the context's.")
@_context
@_kubeconfig
def logs(
    job: str, ranks: tuple[int, ...], tail: int | None, follow: bool, **where: str | None
) -> None:
    """Print the logs of a job on a cluster.

    JOB is its name. Shows all its ranks, and the end of each earlier attempt.
    """
    _prepare_cluster_client("logs")
    from disttrain.cluster.client import ClusterChoice
    from disttrain.cluster.command import job_logs

    try:
        for line in job_logs(job, ClusterChoice(**where), ranks=ranks, tail=tail, follow=follow):
            click.echo(line)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


@main.command()
@_manifest
@_settings
def validate(file: BinaryIO, settings: tuple[str, ...]) -> None:
    """Check a manifest, without reading any data."""
    from disttrain.job_file import load_jobs
    from disttrain.pods import check_for_cluster

    for job in load_jobs(file, settings):
        try:
            check_for_cluster(job)
        except SpecError as error:
            note = f" for `disttrain run`.\nA cluster would refuse it: {error}"
        else:
            note = "."
        click.echo(f"{file.name}: {job.metadata.name} is valid{note}")


@main.command()
@_manifest
@click.option(
    "--worker-image",
    default=lambda: f"disttrain-worker:{version('disttrain')}",
    metavar="IMAGE",
    help="The image of a job that names none. By default, the chart's.",
)
@_settings
def render(file: BinaryIO, settings: tuple[str, ...], worker_image: str) -> None:
    """Print the objects that the operator would create."""
    from disttrain import pods
    from disttrain.job_file import dump, load_jobs

    jobs = load_jobs(file, settings)
    try:
        objects = [item for job in jobs for item in pods.render(job, worker_image)]
    except SpecError as error:
        raise SpecError(f"{file.name}: {error}") from None
    click.echo(dump(objects).encode(), nl=False)


@main.command()
@_manifest
@click.option(
    "--builtin",
    is_flag=True,
    help="Turn the flags of Kubeflow's XGBoost example into the xgboost or predict task.",
)
def convert(file: BinaryIO, builtin: bool) -> None:
    """Print Kubeflow's jobs as DistTrainingJobs.

    FILE holds v1 XGBoostJobs or PyTorchJobs. What cannot come along is named on standard error.
    """
    from disttrain.convert.conversion import convert_file
    from disttrain.job_file import dump
    from disttrain.screen.display import write

    jobs, notes = convert_file(file, builtin=builtin)
    click.echo(dump(jobs).encode(), nl=False)
    for note in notes:
        write(note, sys.stderr)


@main.command()
@click.argument("output")
@click.option(
    "--to",
    metavar="PAGE",
    help="The .html file to write. By default report.html, in OUTPUT or, for a bucket, here.",
)
@_claims
def report(output: str, to: str | None, claims: Path) -> None:
    """Write a job's result as one HTML page.

    OUTPUT is the job's `output`. The path of the page is printed.
    """
    locations = _checked([output] if to is None else [output, to])
    require("worker", _FOR_PAGES, "a report")
    _hand_over("report", locations, claims)


@main.command()
@click.argument("outputs", metavar="OUTPUT...", nargs=-1, required=True)
@click.option("--to", metavar="PAGE", help="Also write the comparison to this .html file.")
@_claims
def compare(outputs: tuple[str, ...], to: str | None, claims: Path) -> None:
    """Set the results of several jobs side by side.

    Shows their metrics, and what differs in their specs, inputs, features and parameters. The best
    is marked only among outputs that were measured on the same rows.
    """
    if len(outputs) < 2:
        raise SpecError("compare needs two outputs or more; `disttrain report` shows a single one")
    locations = [*(_checked([to]) if to else [""]), *_checked(outputs)]
    require("worker", _FOR_PAGES if to else ["pyarrow"], "a comparison")
    _hand_over("report.compare", locations, claims)


@main.command()
@click.argument("output")
@click.option("--format", type=click.Choice(["onnx", "mlflow"]), required=True)
@click.option("--to", metavar="PATH", required=True, help="The ONNX file, or MLflow's folder.")
@_claims
def export(output: str, format: str, to: str, claims: Path) -> None:
    """Write a model in a form that other servers run.

    OUTPUT is the job's `output`, or a model file. The export takes raw columns, and is written only
    if it answers as `predict` does. It replaces nothing at PATH but an earlier export.
    """
    from disttrain.environment import CLAIMS_VARIABLE

    (location,) = _checked([output])
    require(format, ["numpy", "pyarrow"], f"the {format} export")
    from disttrain import load_model

    os.environ[CLAIMS_VARIABLE] = str(claims)
    click.echo(load_model(location).export(format, to))


def _prepare_cluster_client(command: str) -> None:
    require("submit", ["kubernetes"], command)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # it would log each retry


def _checked(locations: Sequence[str]) -> list[str]:
    try:
        return [check_location(location, FILE_SCHEMES) for location in locations]
    except ValueError as error:
        raise SpecError(str(error)) from None


def _hand_over(module: str, arguments: Sequence[str], claims: Path) -> None:
    """Replace this process with a module of the worker, which has the clients of all stores."""
    from disttrain.environment import CLAIMS_VARIABLE, WORKER_MODULE

    # Without -P, a file such as random.py in the working directory would shadow the library's.
    command = [sys.executable, "-P", "-m", f"{WORKER_MODULE}.{module}", *arguments]
    os.execve(sys.executable, command, os.environ | {CLAIMS_VARIABLE: str(claims)})
