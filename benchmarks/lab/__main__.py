"""Manage the lab: a Kubernetes cluster of three nodes in private namespaces. Every command needs root."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from benchmarks.lab.commands import CommandError, run_command
from benchmarks.lab.image_store import ImageStore
from benchmarks.lab.images import BUILD_CHAINS, WORKER_IMAGES, build_image
from benchmarks.lab.node import LAB_DIRECTORY_VARIABLE, Node, list_worker_nodes, require_lab_node

IMAGES_BY_NAME = {image.removeprefix("localhost/"): image for chain in BUILD_CHAINS for image in chain}
names_argument = click.argument("names", nargs=-1, type=click.Choice(IMAGES_BY_NAME))


def process_images(names: Sequence[str], steps: Mapping[str, Callable[[str], None]]) -> None:
    """Run `steps` on the named images, or on all. The chains run concurrently."""
    selected_images = {IMAGES_BY_NAME[name] for name in names or IMAGES_BY_NAME}

    def process_chain(chain: Sequence[str]) -> None:
        for image in filter(selected_images.__contains__, chain):
            for verb, run_step in steps.items():
                started_at = time.monotonic()
                run_step(image)
                click.echo(f"{verb} {image} in {time.monotonic() - started_at:.1f} s")

    with ThreadPoolExecutor() as executor:
        list(executor.map(process_chain, BUILD_CHAINS))


@click.group(help=__doc__)
@click.option(
    "--dir",
    "lab_directory",
    envvar=LAB_DIRECTORY_VARIABLE,
    default="/var/tmp/roster-lab",
    show_default=True,
    type=click.Path(path_type=Path, resolve_path=True),
    help="Holds the nodes' state and logs, and the image cache.",
)
@click.pass_context
def main(context: click.Context, lab_directory: Path) -> None:
    context.obj = lab_directory


@main.command("up")
@click.pass_context
def start_lab(context: click.Context) -> None:
    """Start an empty cluster, then build and load every image."""
    node = Node(context.obj)
    node.start()
    run_command(*node.build_nsenter_command(sys.executable, "-m", "benchmarks.lab", "start-workers"))
    context.invoke(load_images, names=())


@main.command("start-workers", hidden=True)
@click.pass_obj
def start_workers(lab_directory: Path) -> None:
    require_lab_node()
    for node in list_worker_nodes(lab_directory):
        node.start()


@main.command("build")
@names_argument
@click.pass_obj
def build_images(lab_directory: Path, names: Sequence[str]) -> None:
    """Build the named images, or all, into the cache. The cluster may be down."""
    process_images(names, {"built": partial(build_image, ImageStore(lab_directory))})


@main.command("load")
@names_argument
@click.pass_obj
def load_images(lab_directory: Path, names: Sequence[str]) -> None:
    """Build the named images, or all, and load them for pods that start from now on."""
    first_node, store = Node(lab_directory), ImageStore(lab_directory)
    first_node.require_init_pid()
    import_lock = threading.Lock()  # so that each export omits the layers of the imports before it

    def load_image(image: str) -> None:
        nodes = [first_node, *(list_worker_nodes(lab_directory) if image in WORKER_IMAGES else ())]
        with import_lock, tempfile.NamedTemporaryFile(dir=lab_directory, suffix=".tar") as archive:
            loaded_digests = [set(node.run_ctr("content", "list", "--quiet").split()) for node in nodes]
            store.export_image(image, Path(archive.name), set.intersection(*loaded_digests))
            for node in nodes:
                node.run_ctr("images", "import", archive.name)

    process_images(names, {"built": partial(build_image, store), "loaded": load_image})


@main.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.pass_obj
def exec_command(lab_directory: Path, command: Sequence[str]) -> None:
    """Run a command on the first node, where the kubeconfig context `lab` works."""
    os.execvp("nsenter", Node(lab_directory).build_nsenter_command(*command))


@main.command("down")
@click.pass_obj
def stop_lab(lab_directory: Path) -> None:
    """Stop the cluster and every process in it. The image cache is kept."""
    Node(lab_directory).stop()


if __name__ == "__main__":
    try:
        main(prog_name="python -m benchmarks.lab")
    except CommandError as error:
        raise SystemExit(f"Error: {error}") from None
