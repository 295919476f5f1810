"""Writes every generated file into docs/."""

from docs.generate.pages import render_pages
from docs.generate.paths import DOCS_DIRECTORY
from docs.generate.results import render_ranking
from docs.generate.schemas import render_schemas

for name, content in (render_pages() | render_schemas() | {"ranking.svg": render_ranking()}).items():
    path = DOCS_DIRECTORY / name
    if not path.exists() or path.read_text(encoding="utf-8") != content:
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, encoding="utf-8")
        print(f"Wrote docs/{name}")
