"""Self-contained HTML pages. Templates extend "base.html", whose opening comment lists its classes."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import BaseModel

from latentwatch.formatting.numbers import format_number, format_percent
from latentwatch.formatting.table import render_estimate
from latentwatch.io.atomic import write_atomic, write_json
from latentwatch.io.outputs import OutputFiles


def render_page(template_directory: str | Path, template_name: str, /, **values: object) -> str:
    """Render a template. All text is escaped, and an undefined name raises `jinja2.UndefinedError`.

    Args:
        template_directory: The directory that is searched before the shared templates.
        template_name: The template's file name.
        **values: Its variables, besides `render_estimate` and the filters `number` and `percent`.

    Returns:
        The HTML.
    """
    environment = Environment(
        loader=FileSystemLoader([template_directory, Path(__file__).parent / "templates"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=format_number, percent=format_percent)
    environment.globals.update(render_estimate=render_estimate)
    return environment.get_template(template_name).render(values)


def write_result_and_page(files: OutputFiles, result: BaseModel, page: str) -> Path:
    """Replace `files`, a JSON file followed by a page, with `result` and `page`. Return the page's path."""
    json_name, page_name = files.matchers
    with files.replace_files() as staging_directory:
        write_json(staging_directory / json_name, result.model_dump(mode="json"))
        write_atomic(staging_directory / page_name, page)
    return files.directory / page_name
