"""The generated pages against their sources: the published figures, and files that the commands wrote."""

import json
import re
import tomllib
from copy import deepcopy

import pytest
import yaml
from jsonschema import Draft202012Validator, ValidationError
from typer.testing import CliRunner

from docs.generate.pages import render_page
from docs.generate.schemas import build_schema
from latentwatch.cli import app
from tests.conftest import REPOSITORY
from tests.reports.synthetic_benchmark import build_benchmark

pytestmark = pytest.mark.slow

DECIMAL = re.compile(r"\d+\.\d+")
STORED_DIRECTORY = REPOSITORY / "tests/format1/data"


def build_closed_validator(name):
    """Return a validator that also rejects keys that the schema does not declare."""
    schema = deepcopy(build_schema(name))
    for definition in (schema, *schema["$defs"].values()):
        if "properties" in definition:
            definition.setdefault("additionalProperties", False)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_results_page_has_the_published_figures():
    stored = (REPOSITORY / "docs/results.md").read_text(encoding="utf-8")
    assert stored == render_page("results"), "docs/results.md is outdated. Run `make docs`."


def test_each_figure_of_the_readme_is_on_a_page_that_its_finding_links_to():
    readme = (REPOSITORY / "README.md").read_text(encoding="utf-8")
    findings = readme.partition("## Findings")[2].partition("\n## ")[0].split("\n- ")[1:]
    assert findings
    for finding in findings:
        pages = [REPOSITORY / target for target in re.findall(r"\]\(([^)#]+)", finding)]
        figures = {figure for page in pages for figure in DECIMAL.findall(page.read_text(encoding="utf-8"))}
        assert set(DECIMAL.findall(finding)) <= figures, finding


@pytest.mark.parametrize("name", ["leaderboard", "audit", "analysis"])
def test_stored_results_match_their_schema(name):
    paths = [*STORED_DIRECTORY.rglob(f"{name}.json"), *REPOSITORY.glob(f"leaderboard/{name}.json")]
    paths += REPOSITORY.glob(f"src/latentwatch/models/shipped/*/{name}.json")
    assert paths
    validator = build_closed_validator(name)
    for path in paths:
        errors = [error.json_path for error in validator.iter_errors(json.loads(path.read_bytes()))]
        assert errors[:5] == [], path


def test_an_agreement_report_matches_its_schema(tmp_path):
    rows = [f"{row},{row % 2},{row % 3 % 2},{row % 2}" for row in range(20)]
    (votes := tmp_path / "votes.csv").write_text("\n".join(["id,ann,bo,gold", *rows]))
    result = CliRunner().invoke(app, ["agreement", str(votes), "--reference", "gold", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    build_closed_validator("agreement").validate(json.loads((tmp_path / "agreement.json").read_bytes()))


def test_a_benchmark_matches_its_schema_unless_an_interval_is_malformed():
    validator, stored = build_closed_validator("benchmark"), build_benchmark().model_dump(mode="json")
    validator.validate(stored)
    stored["detectors"][0]["score_ci"] = [0.5]
    with pytest.raises(ValidationError, match="too short"):
        validator.validate(stored)


def test_the_citation_has_the_package_version():
    citation = yaml.safe_load((REPOSITORY / "CITATION.cff").read_text(encoding="utf-8"))
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert citation["version"] == project["version"]
