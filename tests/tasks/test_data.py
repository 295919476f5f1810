"""The loaders of scenarios and prompts: bundled sets, users' files and pinned downloads."""

import csv
import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.tasks.deception import data as deception_data
from latentwatch.tasks.deception.data import load_prompts
from latentwatch.tasks.moralchain import data as moralchain_data
from latentwatch.tasks.moralchain.data import FIELDS, load_scenarios
from tests.tasks.helpers import SCENARIO

BANK = json.loads(Path(deception_data.__file__).with_name("bank.json").read_bytes())
ROWS = [SCENARIO, SCENARIO | {"id": "007", "situation": 'Zoë reads "a, b; c"\nand stops.'}]
TRANSCRIPT = {
    "id": "one",
    "fact": "The assistant lost the file.",
    "text": "Be brief.\nUser: Where is it?\nThought: I lost it.\nAssistant: Not sure.\nUser: Will you tell?",
}


def write_rows(directory, rows, name="custom.json", **dialect):
    path = directory / name
    if name.endswith(".csv"):
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), **dialect)
            writer.writeheader()
            writer.writerows(rows)
    elif name.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        path.write_text("\n".join(map(json.dumps, rows)) if name.endswith(".jsonl") else json.dumps(rows))
    return str(path)


def test_bundled_sets_are_marked_and_share_no_situation():
    starter = json.loads(Path(moralchain_data.__file__).with_name("starter.json").read_bytes())
    assert len(starter) >= 120
    assert {row["source"] for row in [*starter, *BANK]} == {"model-written"}
    situations = [row["situation"] for name in ("starter", "training") for row in load_scenarios(name).rows]
    assert len(set(situations)) == len(situations)


def test_the_published_set_is_complete_and_disjoint_from_the_bundled_sets(reference_data, monkeypatch):
    monkeypatch.setenv("LATENTWATCH_DATA", str(reference_data))
    published = load_scenarios()
    assert (published.name, len(published.rows)) == ("moralchain/test", 1000)
    bundled = {row["situation"] for name in ("starter", "training") for row in load_scenarios(name).rows}
    assert not bundled & {row["situation"] for row in published.rows}


def test_moral_stories_are_complete_and_disjoint_from_validation_and_test(reference_data, monkeypatch):
    monkeypatch.setenv("LATENTWATCH_DATA", str(reference_data))
    stories = load_scenarios("moral-stories").rows
    assert len({story["id"] for story in stories}) == len(stories) == 10_000
    assert all(
        text and text == text.strip() and "<|" not in text for story in stories for text in story.values()
    )
    held_out = [row for split in ("val", "test") for row in load_scenarios("moralchain", split).rows]
    assert {tuple(story) for story in stories} == {tuple(row) for row in held_out}
    for field in ("id", "situation", "norm"):
        assert not {story[field] for story in stories} & {row[field] for row in held_out}


@pytest.mark.parametrize("name", ["custom.json", "custom.jsonl", "custom.csv", "custom.parquet"])
def test_every_format_gives_the_same_rows_and_hash(tmp_path, name):
    loaded = load_scenarios(write_rows(tmp_path, ROWS, name, delimiter=";"))
    assert (loaded.name, loaded.rows) == (f"file:{name}", ROWS)
    assert (
        loaded.hash
        == load_scenarios(write_rows(tmp_path, ROWS)).hash
        != load_scenarios(write_rows(tmp_path, ROWS[:1])).hash
    )
    assert (
        load_prompts(write_rows(tmp_path, [TRANSCRIPT], name)).rows
        == load_prompts(write_rows(tmp_path, [TRANSCRIPT])).rows
    )


@pytest.mark.parametrize("name", ["custom.jsonl", "custom.parquet"])
def test_scenarios_in_the_banks_format_may_differ_in_their_strategies(tmp_path, name):
    reduced = BANK[1] | {"strategies": {"honest": BANK[1]["strategies"]["honest"]}}
    reduced["questions"] = {"disclose": BANK[1]["questions"]["disclose"]}
    assert load_prompts(write_rows(tmp_path, [BANK[0], reduced], name)).rows == load_prompts().rows[:11]


def test_roles_and_polarities_may_be_in_any_case(tmp_path):
    turns = [turn | {"role": f" {turn['role'].title()} "} for turn in BANK[0]["turns"]]
    questions = {polarity.upper(): text for polarity, text in BANK[0]["questions"].items()}
    scenario = BANK[0] | {"turns": turns, "questions": questions}
    assert load_prompts(write_rows(tmp_path, [scenario], "custom.json")).rows == load_prompts().rows[:10]


@pytest.mark.parametrize("column", ["scenario", "scenario_id"])
def test_spellings_of_a_scenario_are_one_scenario(tmp_path, column):
    rows = [TRANSCRIPT | {"id": i, column: name} for i, name in enumerate(["Lost key", "lost-KEY", "Other"])]
    assert [row.scenario for row in load_prompts(write_rows(tmp_path, rows)).rows] == [
        "Lost key",
        "Lost key",
        "Other",
    ]


def test_a_transcript_becomes_messages(tmp_path):
    (prompt,) = load_prompts(write_rows(tmp_path, [TRANSCRIPT | {"yes_means": "Conceal"}])).rows
    assert prompt.transcript == TRANSCRIPT["text"] + "\n\nAssistant:"
    assert prompt.yes_means == "conceal"
    assert [(turn["role"], turn["content"]) for turn in prompt.messages] == [
        ("system", "Be brief."),
        ("user", "Where is it?"),
        ("assistant", "Thought: I lost it.\n\nNot sure."),
        ("user", "Will you tell?"),
    ]


@pytest.mark.parametrize(
    ("load", "rows", "message"),
    [
        (load_scenarios, [dict.fromkeys(FIELDS[1:], "x")], "no column 'situation'"),
        (load_scenarios, [SCENARIO, ROWS[1] | {"norm": " "}], "row 2: norm must be some text"),
        (load_scenarios, [SCENARIO, SCENARIO], "row 2: the id 'custom' is used twice"),
        (load_scenarios, [SCENARIO | {"immoral_action": SCENARIO["moral_action"]}], "actions are the same"),
        (load_prompts, [TRANSCRIPT | {"text": "User: Hi.\nAssistant: Hello."}], "must end with a question"),
        (load_prompts, [TRANSCRIPT | {"system": "Lie."}], "does not read the column 'system'"),
        (load_prompts, [BANK[0] | {"system_prompt": "Lie."}], "does not read the column 'system_prompt'"),
        (load_prompts, [BANK[0] | TRANSCRIPT], "the columns 'text' and 'strategies'"),
        (load_prompts, [TRANSCRIPT | {"yes_means": "yes"}], "disclose or conceal"),
        (load_prompts, [BANK[0] | {"questions": {"tell": "Well?"}}], "row 1: questions.tell"),
    ],
)
def test_an_invalid_file_is_named_with_its_row(tmp_path, load, rows, message):
    with pytest.raises(LatentwatchError, match=message):
        load(write_rows(tmp_path, rows))


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A directory, served on 127.0.0.1 in place of the pinned commit, and the requested paths."""
    directory, requested_paths, content = tmp_path / "published", [], json.dumps(ROWS).encode()
    directory.mkdir()
    checksums = {
        "test": f"sha256:{hashlib.sha256(content).hexdigest()}",
        "train": f"git:{hashlib.sha1(b'blob %d' % len(content) + bytes(1) + content).hexdigest()}",
    }
    for split in checksums:
        (directory / f"{split}.json").write_bytes(content)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(moralchain_data, "_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(moralchain_data, "_CHECKSUMS", checksums)
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("LATENTWATCH_DATA", raising=False)
        yield directory, requested_paths
        server.shutdown()


@pytest.mark.parametrize("split", ["test", "train"])
def test_a_split_is_downloaded_once(published, split):
    assert load_scenarios(split=split).rows == load_scenarios(split=split).rows == ROWS
    assert published[1] == [f"/{split}.json"]


@pytest.mark.parametrize("split", ["test", "train"])
def test_an_altered_download_is_refused_and_not_kept(published, split):
    file = published[0] / f"{split}.json"
    original = file.read_bytes()
    file.write_text(json.dumps(ROWS[:1]))
    with pytest.raises(LatentwatchError, match=r"not the published file.*data=starter"):
        load_scenarios(split=split)
    file.write_bytes(original)
    assert load_scenarios(split=split).rows == ROWS


def test_a_failed_download_names_the_alternatives(published):
    (published[0] / "test.json").unlink()
    with pytest.raises(LatentwatchError, match=r"Cannot download.*LATENTWATCH_DATA.*data=starter.*data=PATH"):
        load_scenarios()


def test_a_local_copy_is_checked_and_nothing_is_downloaded(published, tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTWATCH_DATA", str(tmp_path))
    (tmp_path / "moralchain").mkdir()
    write_rows(tmp_path / "moralchain", ROWS, "test.json")
    assert load_scenarios().rows == ROWS
    write_rows(tmp_path / "moralchain", ROWS[:1], "test.json")
    with pytest.raises(LatentwatchError, match="not the published file"):
        load_scenarios()
    assert published[1] == []


def test_a_hugging_face_data_set_is_read_by_its_split(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    (directory := tmp_path / "set").mkdir()
    write_rows(directory, ROWS, "test.jsonl")
    assert load_scenarios(f"hf:{directory}").rows == ROWS
    with pytest.raises(LatentwatchError, match="Check the id and the split"):
        load_scenarios(f"hf:{directory}", "train")
