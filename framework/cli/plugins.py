from pathlib import Path

import click

from framework.cli.terminal import note, write


@click.group("plugins", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List the installed plugins, and why any of them does not work; or start a new one."""
    if context.invoked_subcommand:
        return
    from framework.loading.registry import default_registry

    registry = default_registry()
    problems = registry.check()
    plugins = registry.plugins()
    width = max(map(len, [*plugins, *registry.architectures()]), default=0) + 2
    for name, architectures in plugins.items():
        if name in problems:
            write(f"{name:<{width}}unavailable: {' '.join(problems[name].split())}\n")
        elif not architectures:
            write(f"{name}\n")
        for each in () if name in problems else architectures:
            model_types = [kind for translation in each.huggingface for kind in translation.model_types]
            sources = {"GGUF": each.gguf_names, "Hugging Face": model_types}
            reads = "; ".join(f"{source}: {', '.join(names)}" for source, names in sources.items() if names)
            write(f"{name:<{width}}{each.name:<{width}}{reads}\n")
    write(f"\nformats: {', '.join(registry.formats())}\n")


@command.command()
@click.argument("name")
@click.argument("folder", required=False, type=click.Path(path_type=Path))
def new(name: str, folder: Path | None) -> None:
    """Write the project of a plugin for the architecture NAME, in FOLDER or else in ./NAME."""
    from framework.cli.scaffold import write_project

    folder = folder or Path(name)
    write_project(name, folder)
    write(f"{folder}\n")
    note("Build and test it in that folder, with: pip install '.[test]' && pytest")


@command.command("cmake-dir")
def cmake_dir() -> None:
    """Print the folder of the CMake package, for framework_DIR."""
    from framework.native.library import runtime_folder

    write(f"{runtime_folder() / 'lib/cmake/framework'}\n")
