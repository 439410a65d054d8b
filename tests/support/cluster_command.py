"""The test cluster from a shell: `python -m tests.support.cluster_command --help`."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import click
import pytest

from tests.support.cluster import IMAGES_VARIABLE, Cluster, build_images, open_cluster
from tests.support.cluster_backends import CommandError, NoClusterError, choose_backend


@click.group()
def main():
    """A cluster that stays up between test runs."""


@main.command()
def build():
    """Build both images."""
    click.echo("\n".join(build_images(choose_backend()).values()))


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, required=True)
def test(arguments):
    """Run pytest with these arguments: files side by side, and then each `exclusive` test alone."""
    # xdist would start the files with the most tests first, and leave the long ones for last.
    together = ["--numprocesses=3", "--dist=loadfile", "--no-loadscope-reorder"]
    passes = [[*together, "-m", "not exclusive and not slow"], ["-m", "exclusive and not slow"]]
    env, codes = dict(os.environ), set()
    with contextlib.ExitStack() as stack:
        # Whether it is a failure to have no cluster is for the tests to say.
        with contextlib.suppress(NoClusterError):
            env[IMAGES_VARIABLE] = json.dumps(stack.enter_context(open_cluster()).images)
        signal.signal(signal.SIGINT, lambda *_: None)  # pytest gets Ctrl-C too, and must tidy up
        for options in passes:
            if pytest.ExitCode.INTERRUPTED not in codes:
                command = [sys.executable, "-m", "pytest", *arguments, *options]
                codes.add(subprocess.call(command, env=env))
    sys.exit(0 if codes - {pytest.ExitCode.NO_TESTS_COLLECTED} == {0} else 1)


@main.command()
@click.option("--node/--no-node", default=True, help="Without one, no pod runs.")
@click.option("--wait/--no-wait", default=True, help="Wait for the operator to be ready.")
def up(node, wait):
    """Start the cluster, or refresh its images and chart."""
    with open_cluster(node=node, keep=True, wait=wait) as cluster:
        click.echo("\n".join(cluster.images.values()))


@main.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
def execute(command):
    """Run a command with kubectl and helm, on the cluster's network if it is up."""
    cluster = Cluster(choose_backend())
    if not cluster.backend.running():
        sys.exit(subprocess.call(command, env=cluster.env | {"KUBECONFIG": os.devnull}))
    with cluster.network():
        os.execvpe(command[0], command, cluster.env)


@main.command()
def down():
    """Stop the cluster and delete its state."""
    choose_backend().down()


if __name__ == "__main__":
    try:
        main()
    except (NoClusterError, CommandError) as error:
        sys.exit(str(error))
