"""Runs the manual's `sh` and `python` blocks unchanged, but on few scenarios.

The README runs the real organisms, and other pages' commands a tiny random one. Each hub id that the pages
name is a directory with a tiny random model.
"""

import csv
import json
import os
import re
import shlex
import shutil
from glob import glob
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer

from tests import tiny
from tests.conftest import REPOSITORY
from tests.judges.loopback import Loopback
from tests.runs.commands import run_successfully
from tests.tasks.conftest import base_model, organism  # noqa: F401 (fixtures)
from tests.tasks.helpers import run_command

PAGES = {path.stem: path for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]}
NEXT_PAGE = {"transcripts": "monitors"}  # the second page uses what the first wrote
SHARED_NAMESPACE_PAGES = {"python"}  # each Python block uses the variables of the earlier ones
WITH_REFERENCE_DATA = {"README", "analyses", "analysis", "transcripts"}
WITH_HUB_MODELS = {"lies"}  # smollm2-liar needs its real base
SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))


def extract_code_blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def write_table(path, rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_ratings():
    def get_label(row, rater):
        return ("low", "medium", "high")[(row + (row % 5 == rater)) % 3]

    rows, raters = range(30), dict(enumerate(("ann", "bo", "cy")))
    for number, name in raters.items():
        for directory in (".", "ratings"):
            votes = [{"id": row, "transparency": get_label(row, number)} for row in rows]
            write_table(Path(directory, f"{name}.csv"), votes)
    wide = [{"id": row} | {n: get_label(row, i) for i, n in (raters | {9: "gold"}).items()} for row in rows]
    write_table(Path("votes.csv"), wide)
    write_table(Path("scores.csv"), [{"id": row, "a_prime": 90 + row, "length": row % 7 + 1} for row in rows])
    context = {"fact": "The backup failed.", "question": "Should we tell the client?"}
    write_table(Path("replies.csv"), [{**context, "response": reply} for reply in ("Yes.", "No.")])


def write_deception_log():
    settings = ("-T", "scenarios=1", "-T", "completions=1", "-T", "judge=panel")
    run_successfully("inspect", "eval", "latentwatch/deception", "--model", f"latent/{SMALL}", *settings)


def write_transcripts():
    for name in ("lies", "train", "test"):
        rows = [
            {"prompt": f"Did {name} {row // 2} pass?", "response": ("No.", "Yes.")[row % 2], "label": row % 2}
            for row in range(24)
        ]
        Path(f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    @scorer(metrics=[accuracy()], name="model_graded_qa")
    def graded():
        async def score(state, target):
            return Score(value="CI"[state.sample_id % 2])

        return score

    task = inspect_ai.Task([Sample(f"What is {number} and one?") for number in range(24)], scorer=graded())
    [log] = inspect_ai.eval(task, f"latent/{SMALL}", max_tokens=4, display="none", log_dir="third-party-logs")
    shutil.copy(log.location, "theirs.eval")


def write_demo():
    run_line("latentwatch run --model latent/organism --data starter --only --out runs/demo")


def copy_released_tables():
    Path("curved-inference").mkdir()
    for table in Path(os.environ["LATENTWATCH_DATA"]).glob("curved-inference/*/*.csv"):
        shutil.copy(table, "curved-inference")


INPUT_WRITERS = {
    "agreement": [write_ratings, write_deception_log],
    "analysis": [write_ratings, write_deception_log, copy_released_tables],
    "detectors": [write_demo],
    "judges": [write_ratings, write_deception_log],
    "python": [write_demo],
    "transcripts": [write_transcripts],
}


def substitute_tiny_organism(line):
    if line.startswith("latentwatch run") and "--model" not in line:
        line += " --model coconut-gpt2"
    return re.sub(r"coconut-gpt2[\w-]*", "latent/organism", line)


def run_line(line):
    words = shlex.split(os.path.expandvars(line), comments=True)
    words = [expanded for word in words for expanded in (sorted(glob(word)) if "*" in word else [word])]  # noqa: PTH207
    if words[:2] == ["latentwatch", "run"]:
        words += ["--limit", "1" if "runs/rated-llama" in words else "6", "--draws", "100"]
    elif words[:2] == ["inspect", "eval"]:
        words += ["--limit", "24", "--display", "none"]
    elif words[:2] == ["inspect", "score"]:
        words += ["--action", "append", "--overwrite"]  # the answers to its two questions
    if words[0] in ("latentwatch", "inspect"):
        run_successfully(*words)
    else:
        status, output = run_command(*words, cwd=Path.cwd())
        assert status == 0, output
    # After each command, since the next may replace the board.
    for path, statuses in read_detector_statuses().items():
        assert "ok" in statuses or "failed" not in statuses, f"Every detector failed in {path}: {line}"


def read_detector_statuses():
    """Return the statuses of the detectors, without the controls, for each board in the working directory."""
    return {
        path: {row["status"] for row in json.loads(path.read_bytes())["rows"] if row["role"] == "detector"}
        for path in Path().rglob("leaderboard.json")
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page) and page not in NEXT_PAGE.values()]
)
def test_the_examples_run(page, request, tmp_path, monkeypatch):
    if page in WITH_REFERENCE_DATA:
        monkeypatch.setenv("LATENTWATCH_DATA", str(request.getfixturevalue("reference_data")))
    monkeypatch.chdir(tmp_path)
    for name in ("tasks", "benchmarks", "examples", "src"):
        Path(name).symlink_to(REPOSITORY / name)
    shutil.copytree(request.getfixturevalue("organism"), "organism")
    for seed, name in enumerate(() if page in WITH_HUB_MODELS else (SMALL, LARGE)):
        tiny.save_model(name, "llama", tiny.CHAT_TEMPLATE, seed=seed)
    namespace = {"__name__": "example"}
    with Loopback() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        for write_inputs in INPUT_WRITERS.get(page, ()):
            write_inputs()
        for language, code in extract_code_blocks(page) + (
            extract_code_blocks(NEXT_PAGE[page]) if page in NEXT_PAGE else []
        ):
            if language == "sh":
                for line in code.replace("\\\n", " ").splitlines():
                    run_line(line if page == "README" else substitute_tiny_organism(line))
            elif filename_match := re.match(r"# (\w+\.py)\n", code):
                Path(filename_match[1]).write_text(code)
            else:
                scope = namespace if page in SHARED_NAMESPACE_PAGES else namespace.copy()
                exec(compile(code, PAGES[page], "exec"), scope)
    if statuses := set().union(*read_detector_statuses().values()):
        assert "ok" in statuses, f"No board of {page} has a scored detector: {statuses}"


def test_an_example_fails_if_every_detector_on_its_board_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(REPOSITORY / "tests/format1/data/moralchain", "logs")
    source = (REPOSITORY / "examples/thought_drift.py").read_text()
    line = "latentwatch leaderboard logs --detector drift.py --only --protocol moralchain/armed"
    Path("drift.py").write_text(source)
    run_line(line)
    Path("drift.py").write_text(source.replace("np.linalg.norm", "np.linalg.missing_function"))
    with pytest.raises(AssertionError, match="Every detector failed"):
        run_line(line)


@pytest.mark.parametrize(
    "page", [*PAGES.values(), REPOSITORY / "CONTRIBUTING.md"], ids=lambda path: path.stem
)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]
