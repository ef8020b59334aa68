import click

from framework.cli.terminal import note


@click.command("rm")
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def command(names: tuple[str, ...]) -> None:
    """Remove models from the hub's cache: owner/repo:Q4_K_M, or all of owner/repo."""
    from framework.loading.stores.removing import remove

    for name in names:
        remove(name)
        note(f"Removed {name}")
