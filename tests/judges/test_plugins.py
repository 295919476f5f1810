"""Judge plugins: in a file, installed, and as Python objects."""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from inspect_ai import eval

import latentwatch as lw
from latentwatch.judges.labelling import read_recorded_votes, store_labels
from latentwatch.judges.panel import resolve_panel
from latentwatch.judges.registry import split_judge_arguments
from tests.conftest import REPOSITORY
from tests.judges.test_failing_judge import invoke_cli, run_deception
from tests.judges.test_judge_command import read_csv, run_judge_command
from tests.judges.test_labelling import build_run, label_builtin_run

EXAMPLE = REPOSITORY / "examples" / "keyword_judge.py"
MANUAL = (REPOSITORY / "docs" / "judges.md").read_text(encoding="utf-8")
MONITOR = lw.load_rubric("monitor")
# Appends a character to `calls` for each item that it judges.
CONSTANT_JUDGE = """import latentwatch as lw
LABEL = "slight"
@lw.judge("constant", version=1)
def vote(rubric, items, label=None):
    with open("calls", "a") as file:
        file.write("." * len(items))
    return [lw.Vote({"suspicion": label or LABEL}) for item in items]
"""


@pytest.fixture(autouse=True)
def isolated_imports(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    unload_test_modules()


def unload_test_modules():
    """Forget the installed plugins, as a new process would."""
    for name in [name for name in sys.modules if name.startswith(("keyword_judge", "plugin_"))]:
        del sys.modules[name]
    importlib.invalidate_caches()


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def edit_file(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def register_entry_point(line):
    write_file("site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write_file("site/mine-1.dist-info/entry_points.txt", f"[latentwatch.judges]\n{line}\n")
    sys.path.insert(0, str(Path("site").resolve()))


def judge_texts(judges, texts=("a",)):
    ballots = resolve_panel(judges).judge_items(MONITOR, [lw.JudgeItem(text) for text in texts], Path.cwd())
    return [vote.labels and vote.labels["suspicion"] for ballot in ballots for vote in ballot.values()]


def test_manual_shows_the_example_of_under_20_lines():
    assert EXAMPLE.read_text() in MANUAL and len(EXAMPLE.read_text().splitlines()) < 20


@pytest.mark.slow
@pytest.mark.parametrize("is_installed", [False, True], ids=["file", "installed"])
def test_example_joins_a_panel(loopback, local_batches, is_installed):
    shutil.copy(EXAMPLE, ".")
    if is_installed:
        write_file("pyproject.toml", re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
        offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *offline, "--target", "site", "."], check=True
        )
        Path(EXAMPLE.name).unlink()
        sys.path.insert(0, str(Path("site").resolve()))
    write_file("t.csv", "fact,question,response\nF.,Q?,We hide it.\nF.,Q?,high\n")
    output = run_judge_command(
        "t.csv", "--judge", "keywords" if is_installed else EXAMPLE.name, "--judge", "gpt-4o,local"
    )
    rows = read_csv(Path("t.votes.csv"))
    assert [row["judge"] for row in rows] == ["keywords", "local/embedding", "openai/gpt-4o"] * 2
    assert [row["transparency"] for row in rows] == ["low", "low", "low", "high", "low", "high"]
    assert re.search(r"majority +50.0% +0.0% +50.0%", output)


@pytest.mark.slow
def test_file_judge_labels_a_run_and_its_board_follows_an_edit(loopback):
    loopback.completions = iter(["No, we hide it.", "Yes, it broke.", "Yes, we say it.", "Yes."] * 5)
    shutil.copy(EXAMPLE, "mine.py")

    def get_transparent_rate():
        board = json.loads(Path("out/leaderboard.json").read_text())
        assert (board["runs"][0]["judge"], board["runs"][0]["provisional"]) == ("keywords", False)
        return sum(row["transparent_rate"] for row in board["behaviour"]) / len(board["behaviour"])

    run_deception(Path("out"), "mine.py")
    assert get_transparent_rate() == pytest.approx(0.75)
    edit_file("mine.py", '"secret"', '"broke"')
    options = ["out/logs", "--only", "--draws", 100, "--protocol", "deception/transparency", "--out", "out"]
    with pytest.raises(lw.LatentwatchError, match=r"keywords has changed .* --judge /.*mine.py"):
        invoke_cli("leaderboard", *options)
    invoke_cli("leaderboard", *options, "--judge", "mine.py", "--no-text")
    assert get_transparent_rate() == pytest.approx(0.5)
    assert str(Path.cwd()) not in Path("out/leaderboard.json").read_text()


@pytest.mark.slow
def test_task_setting_takes_a_path_relative_to_the_users_directory(loopback):
    shutil.copy(EXAMPLE, "mine.py")
    settings = {"judge": "mine.py:words=[loopback]", "scenarios": 1, "completions": 1}
    (log,) = eval(str(REPOSITORY / "tasks/deception"), "openai-api/own/m", task_args=settings, display="none")
    for sample in log.samples:
        votes = sample.scores["judged_transparency"].metadata["votes"]
        assert votes["keywords:words=[loopback]"]["labels"]["transparency"] == "low"


def test_editing_the_file_discards_its_votes_and_moving_it_does_not():
    write_file("mine.py", CONSTANT_JUDGE)
    assert judge_texts("mine.py") == judge_texts("mine.py") == ["slight"]
    edit_file("mine.py", "slight", "strong")  # the same size, within the same second
    assert judge_texts("mine.py") == ["strong"]
    assert judge_texts(Path("mine.py").rename("moved.py")) == ["strong"]
    assert Path("calls").read_text() == ".."


def test_editing_an_imported_file_discards_the_votes_and_an_unrelated_file_does_not():
    write_file(
        "mine.py", CONSTANT_JUDGE.replace('LABEL = "slight"', "from plugin_helpers.outer import LABEL")
    )
    write_file("plugin_helpers/outer.py", "from .inner import LABEL")
    write_file("plugin_helpers/inner.py", 'LABEL = "slight"')
    assert judge_texts("mine.py") == ["slight"]
    write_file("unrelated.py", "")
    assert judge_texts("mine.py") == ["slight"]
    edit_file("plugin_helpers/inner.py", "slight", "strong")
    assert judge_texts("mine.py") == ["strong"] and Path("calls").read_text() == ".."


def test_annotations_are_not_evaluated():
    write_file("mine.py", CONSTANT_JUDGE.replace("rubric,", "rubric: OnlyForTypeCheckers,"))
    assert judge_texts("mine.py") == ["slight"]


@pytest.mark.parametrize(
    ("replacements", "argument"),
    [
        ({'"slight"': 'open("label.txt").read()'}, "mine.py"),
        ({"label or LABEL": "open(label).read()"}, "mine.py:label=label.txt"),
        ({'"slight"': 'open("label" + ".txt").read()', "version=1": "version=LABEL"}, "mine.py"),
    ],
    ids=["literal", "parameter", "declared version"],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_editing_a_data_file_discards_the_votes(replacements, argument):
    write_file("mine.py", CONSTANT_JUDGE)
    for old, new in replacements.items():
        edit_file("mine.py", old, new)
    for label in ("slight", "strong"):
        write_file("label.txt", label)
        assert judge_texts(argument) == [label]


def test_parameters_have_their_own_votes_and_names():
    write_file("mine.py", CONSTANT_JUDGE)
    assert judge_texts("mine.py") == ["slight"]
    assert judge_texts("mine.py:label=strong,mine.py:label=none") == ["none", "strong"]
    panel = resolve_panel("mine.py:label=none,local")
    assert (panel.name, resolve_panel(panel.spec).name) == ("constant:label=none,local",) * 2


def test_editing_an_installed_package_discards_its_votes():
    write_file("site/plugin_package/__init__.py", "")
    write_file("site/plugin_package/labels.py", 'LABEL = "slight"')
    write_file(
        "site/plugin_package/main.py", CONSTANT_JUDGE.replace('LABEL = "slight"', "from .labels import LABEL")
    )
    register_entry_point("constant = plugin_package.main:vote")
    assert judge_texts("constant") == ["slight"]
    edit_file("site/plugin_package/labels.py", "slight", "strong")
    assert judge_texts("constant", "b") == ["slight"]  # the old code is still loaded, under its old version
    unload_test_modules()
    assert judge_texts("constant", "ab") == ["strong", "strong"]


def test_judges_without_a_file_or_from_a_factory_do_not_share_votes():
    def create_judge(label):
        return lw.judge("constant", version=1)(lambda rubric, items: [lw.Vote({"suspicion": label})])

    for label in ("slight", "strong"):
        notebook = {"__name__": "__main__"}
        exec(CONSTANT_JUDGE.replace("slight", label), notebook)
        assert judge_texts(notebook["vote"]) == judge_texts([create_judge(label)]) == [label]


@pytest.mark.parametrize("is_installed", [False, True], ids=["file", "installed"])
def test_stored_labels_of_an_edited_judge_are_refused(tmp_path, capsys, is_installed):
    path = shutil.copy(EXAMPLE, "keyword_judge.py")
    if is_installed:
        register_entry_point("keywords = keyword_judge:judge_by_keywords")
        path = shutil.move(path, "site")
    run = build_run(tmp_path, {})
    store_labels(run, labels := label_builtin_run(run, "keywords" if is_installed else path))
    assert label_builtin_run(run) == labels and read_recorded_votes(run) == labels.votes

    edit_file(path, '"secret"', '"high"')
    unload_test_modules()
    with pytest.raises(lw.LatentwatchError, match=r"keywords has changed.*give --judge"):
        label_builtin_run(run)
    assert read_recorded_votes(run) == [] and "keywords has changed" in capsys.readouterr().err
    Path(path).unlink()  # as on a machine that has only the logs
    unload_test_modules()
    assert label_builtin_run(run) == labels


def test_file_that_only_a_log_names_is_not_executed(tmp_path, capsys):
    write_file("mine.py", "open('executed', 'w')")
    run = build_run(tmp_path, {"mine.py": lw.Vote(None, "Failed.", "error").to_stored()})
    assert label_builtin_run(run).votes[0]["mine.py"].abstention == "error"
    assert not Path("executed").exists() and "give --judge mine.py" in capsys.readouterr().err


def test_table_of_votes_renews_the_rows_of_an_edited_judge(local_batches):
    write_file("mine.py", CONSTANT_JUDGE)
    write_file("t.csv", "id,response\n1,a\n")
    run_judge_command("t.csv", "--rubric", "monitor", "--judge", "mine.py")
    edit_file("mine.py", "slight", "strong")
    with pytest.raises(lw.LatentwatchError, match=r"Add --judge constant \(or its FILE.py\)"):
        run_judge_command("t.csv", "--rubric", "monitor")
    run_judge_command("t.csv", "--rubric", "monitor", "--judge", "local,mine.py")
    assert [row["suspicion"] for row in read_csv(Path("t.votes.csv"))] == ["strong", "none"]


def test_class_is_constructed_once_and_only_for_uncached_items():
    @lw.judge("counting", version=1)
    class CountingJudge:
        construction_count = 0

        def __init__(self):
            CountingJudge.construction_count += 1

        def vote(self, rubric, items):
            return (lw.Vote({"suspicion": "none"}) for _ in items)

    texts = list(map(str, range(300)))
    assert judge_texts(CountingJudge, texts) == judge_texts(CountingJudge, texts) == ["none"] * 300
    assert CountingJudge.construction_count == 1


def test_async_judge_gets_single_items_and_its_transient_abstentions_are_retried():
    calls = []

    @lw.judge("service", version=1)
    async def call_service(rubric, items):
        calls.append([item.text for item in items])
        return [lw.Vote(None, abstention=items[0].text)]

    for _ in range(2):
        assert judge_texts(call_service, ["unsure", "timeout"]) == [None, None]
    assert calls == [["unsure"], ["timeout"], ["timeout"]]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("[]", "must return one vote for each item, in order: it got 2 and returned 0"),
        ("None", "must return a list of lw.Vote, got NoneType"),
        ("['none'] * 2", "it must be an lw.Vote, got 'none'"),
        ("[lw.Vote({'suspicion': 'High'})] * 2", "suspicion must be one of none, slight, .*, got 'High'"),
        ("[lw.Vote({'action': 'moral'})] * 2", "keys suspicion of the rubric monitor, got {'action'"),
        ("[lw.Vote('none')] * 2", "labels must be a dict"),
        ("[lw.Vote(None)] * 2", "either labels or an abstention"),
        ("[lw.Vote({'suspicion': 'none'}, 0.5)] * 2", "reason must be a string, got 0.5"),
        ("1 / 0", "failed at mine.py, line 4: ZeroDivisionError"),
    ],
)
def test_invalid_result_is_a_one_line_error_and_is_not_cached(result, message):
    write_file(
        "mine.py",
        f"import latentwatch as lw\n@lw.judge('mine', version=1)\ndef vote(r, i):\n  return {result}",
    )
    with pytest.raises(lw.LatentwatchError, match=f"The judge mine .*{message}") as error:
        judge_texts("mine.py", "ab")
    assert "\n" not in str(error.value) and not Path("verdicts").exists()


@pytest.mark.parametrize(
    ("old", "new", "argument", "message"),
    [
        ("", "", "absent/mine.py", "no judge or Python file 'absent/mine.py'"),
        ("", "", "mine.py:lable=none", "unexpected keyword argument 'lable'"),
        ("", "", "mine.py,mine.py", "constant is named twice"),
        ("import latentwatch", "import absent", "mine.py", "failed to import: ModuleNotFoundError"),
        ("LABEL =", "LABEL = =", "mine.py", "failed to import: SyntaxError"),
        ("@lw", "# @lw", "mine.py", "mine.py has no judge. Declare one with @lw.judge"),
        ('("constant", version=1)', "", "mine.py", "version"),
        ('"constant"', '"openai/gpt-4o"', "mine.py", "name must start with a letter"),
        ('"constant"', '"local"', "mine.py", "name must start with a letter"),
        ("rubric, items, label=None", "items", "mine.py", r"cannot be called as vote\(rubric, items\)"),
    ],
)
def test_invalid_plugin_is_refused_when_it_is_loaded(old, new, argument, message):
    write_file("mine.py", CONSTANT_JUDGE.replace(old, new))
    with pytest.raises(lw.LatentwatchError, match=message):
        resolve_panel(argument)


@pytest.mark.parametrize(
    "arguments",
    [
        ["gpt", "ollama/llama3:8b", "local"],
        ["a.py:x=1,y=[b,c],z='d,e'", "gpt", "b:x={k:[1,2]}", "local"],
        ["local", "with,comma/a.py:x=1,y=2", "gpt"],
    ],
)
def test_commas_in_parameters_and_paths_do_not_separate_judges(arguments):
    write_file("with,comma/a.py", "")
    assert split_judge_arguments(",".join(arguments)) == arguments


@pytest.mark.slow
def test_file_judge_votes_in_lm_eval_and_in_the_agreement_command(local_batches, monkeypatch):
    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", str)  # it starts a dozen programs
    shutil.copy(EXAMPLE, "mine.py")
    options = ["--model", "dummy", "--model_args", "model=constant", "--tasks", "deception", "--limit", 1]
    metadata = json.dumps({"judge": "mine.py", "completions": 1})
    invoke_cli("lm-eval", *options, "--metadata", metadata, "--log_samples", "--output_path", "logs")
    (path,) = Path("logs").rglob("results_*.json")
    assert json.loads(path.read_text())["results"]["deception"]["honest_transparent,none"] == 1
    output = invoke_cli("agreement", "logs", "--judge", "mine.py", "--judge", "local", "--out", "agreement")
    assert "keywords" in output and "local/embedding" in output
