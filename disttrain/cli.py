"""The command line. Each command imports what it needs, so that --help answers at once."""

import io
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import click

from disttrain.errors import JobError, SpecError

REFUSED = 2  # as for a mistake in the command itself; 1 is for a job that ran and failed

_manifest = click.argument("file", type=click.File("rb"))


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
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
@click.option("--job", "name", metavar="NAME", help="The job to run, if FILE holds several.")
@click.option(
    "--claims",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    metavar="DIR",
    help="Take pvc://claim/path to be DIR/claim/path. By default, the working directory.",
)
def run(file: BinaryIO, name: str | None, claims: Path) -> None:
    """Run a job as processes on this machine.

    After Ctrl-C or a failure, the same command goes on from the last checkpoint.
    """
    from disttrain.job_file import load_jobs
    from disttrain.local import run_job

    jobs = load_jobs(file)
    chosen = [job for job in jobs if name in (None, job.metadata.name)]
    if len(chosen) != 1:
        names = ", ".join(job.metadata.name for job in jobs)
        raise SpecError(f"{file.name}: choose one of its jobs with --job: {names}")
    sys.exit(run_job(chosen[0], claims))


@main.command()
@_manifest
def validate(file: BinaryIO) -> None:
    """Check a manifest, without reading any data."""
    from disttrain.job_file import load_jobs
    from disttrain.pods import check_for_cluster

    for job in load_jobs(file):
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
def render(file: BinaryIO, worker_image: str) -> None:
    """Print the objects that the operator would create."""
    from disttrain import pods
    from disttrain.job_file import dump, load_jobs

    jobs = load_jobs(file)
    try:
        objects = [item for job in jobs for item in pods.render(job, worker_image)]
    except SpecError as error:
        raise SpecError(f"{file.name}: {error}") from None
    click.echo(dump(objects).encode(), nl=False)
