import logging

import click

from framework.cli.terminal import note, write


@click.group("backends", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Add, list or remove ggml's backends for GPUs and workers."""
    if context.invoked_subcommand is None:
        context.invoke(list_backends)


def _known(_: click.Context, __: click.Parameter, name: str) -> str:
    from framework.runtime.devices.backends import BACKENDS

    if name.lower() not in BACKENDS:
        raise click.BadParameter(f"expected one of {', '.join(BACKENDS)}")
    return name.lower()


@command.command("add")
@click.argument("name", callback=_known)
@click.option("-D", "settings", multiple=True, metavar="NAME=VALUE", help="A setting for CMake. Repeatable.")
@click.option("-j", "--jobs", type=click.IntRange(1), help="Compilers at a time.  [default: the cores]")
def add_backend(name: str, settings: tuple[str, ...], jobs: int | None) -> None:
    """Build a backend from ggml's source: rpc, cuda, vulkan, hip, sycl, opencl, ..."""
    from framework.runtime.devices import backends, building

    building.logger.setLevel(logging.INFO)
    path = building.add(name, settings, jobs)
    problem = backends.load(path)
    note(f"added {path}" + (f", but it does not load: {problem}" if problem else ""))


@command.command("list")
def list_backends() -> None:
    """List the backends that were added, and why any of them does not load."""
    from framework.runtime.devices import backends

    for name in backends.installed():
        problem = backends.load(path := backends.path_of(name))
        write(f"{name:<8}{path}" + (f"  unavailable: {problem}\n" if problem else "\n"))
    if not backends.installed():
        note(f"there are none in {backends.folder()}; add one with `framework backends add NAME`")


@command.command("remove")
@click.argument("name", callback=_known)
def remove_backend(name: str) -> None:
    """Delete a backend that was added."""
    from framework.runtime.devices import backends

    backends.remove(name)
