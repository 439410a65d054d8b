"""The test cluster from a shell: `python -m tests.support.cluster_command --help`."""

import os
import subprocess
import sys

import click

from tests.support.cluster import Cluster, build_images, open_cluster
from tests.support.cluster_backends import CommandError, NoClusterError, choose_backend


@click.group()
def main():
    """A cluster that stays up between test runs."""


@main.command()
def build():
    """Build both images, where a cluster can start."""
    try:
        click.echo("\n".join(build_images(choose_backend()).values()))
    except NoClusterError as error:  # whether that is a failure is for the tests to say
        click.echo(error, err=True)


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
