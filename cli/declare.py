"""`inorder init` and `inorder schema`."""

import json
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

import click

from inorder.cli.options import chosen_streams, with_settings

if TYPE_CHECKING:
    from inorder.schemas import Settings


@click.command(epilog="Example: inorder init shop.py")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), default="streams.py")
def init(file: Path) -> None:
    """Write a working declaration to FILE (streams.py), and a test for it."""
    if file.suffix != ".py" or not file.stem.isidentifier():
        raise click.BadParameter("use a module's name, such as shop.py.", param_hint="FILE")
    targets = {"streams.py.txt": file, "test_streams.py.txt": file.with_name(f"test_{file.name}")}
    for existing in filter(Path.exists, targets.values()):
        raise click.ClickException(f"{existing} exists; name another file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    for template, target in targets.items():
        text = Template((files("inorder.cli") / "templates" / template).read_text())
        target.write_text(text.substitute(file=file.name, module=file.stem))
        click.echo(f"Wrote {target}")
    click.echo(
        f"Next: pytest {targets['test_streams.py.txt']} && INORDER_STREAMS={file} inorder up"
    )


@click.command(epilog="Example: inorder schema reservations > reservations.schema.json")
@click.argument("stream", required=False)
@with_settings()
def schema(settings: "Settings", stream: str | None) -> None:
    """Print the JSON Schema of STREAM's records or, by name, of every stream's."""
    from inorder.schemas.json_schema import record_schema

    schemas = {each.name: record_schema(each) for each in chosen_streams(settings, stream)}
    click.echo(json.dumps(schemas[stream] if stream else schemas, indent=2, ensure_ascii=False))
