import click

from framework.cli.terminal import write


@click.command("plugins")
def command() -> None:
    """List the installed plugins, and why any of them does not work."""
    from framework.registry import default_registry

    registry = default_registry()
    for name, architectures in registry.plugins().items():
        if name in registry.problems:
            write(f"{name:<12}unavailable: {registry.problems[name]}\n")
        elif not architectures:
            write(f"{name}\n")
        for each in () if name in registry.problems else architectures:
            model_types = [kind for translation in each.huggingface for kind in translation.model_types]
            sources = {"GGUF": each.gguf_names, "Hugging Face": model_types}
            reads = "; ".join(f"{source}: {', '.join(names)}" for source, names in sources.items() if names)
            write(f"{name:<12}{each.name:<12}{reads}\n")
