import asyncio
import json
import subprocess
import sys

import pytest
from upath import UPath

from latentwatch.errors import LatentwatchError
from latentwatch.judges.local import DEFAULT_LOCAL
from latentwatch.judges.model_ids import ANTHROPIC, GOOGLE, OPENAI
from latentwatch.judges.panel import resolve_panel
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import JudgeItem

MONITOR, DECEPTION, MORALCHAIN = map(load_rubric, ("monitor", "deception", "moralchain"))


def build_items(rubric, *texts, **extra):
    return [JudgeItem(text, dict.fromkeys(rubric.fields, "given") | extra) for text in texts]


def test_a_panel_is_named_by_its_members_in_any_order():
    spellings = ["panel", f"{OPENAI}, {GOOGLE},{ANTHROPIC}", [GOOGLE, "gpt", ANTHROPIC]]
    assert {resolve_panel(spec).name for spec in spellings} == {f"{ANTHROPIC},{GOOGLE},{OPENAI}"}
    assert resolve_panel("local/nli,local/embedding,local/instructed").name == "local-panel"
    assert resolve_panel("local-panel").get_judge_names(load_rubric("moralchain")) == (
        "local/instructed",
        "local/nli",
        "local/trained",
    )
    for spec in ("local", "local-panel", "local,gpt-4o", "panel"):
        assert resolve_panel(spec).spec == resolve_panel(spec).name


@pytest.mark.parametrize(
    "spec", ["gpt-4o,openai/gpt-4o", "panel,gpt", ["local", "local"], "local,local-panel"]
)
def test_no_judge_votes_twice(spec):
    with pytest.raises(LatentwatchError, match="named twice"):
        resolve_panel(spec).get_judge_names(DECEPTION)


@pytest.mark.parametrize("spec", ["", [], "gpt4o", "local/unknown", "openai/", "local,", True])
def test_unknown_judge_error_lists_the_available_judges(spec):
    with pytest.raises(LatentwatchError, match="local-panel, gpt, panel"):
        resolve_panel(spec)


def test_an_unknown_provider_is_found_by_the_key_check():
    with pytest.raises(LatentwatchError, match="Cannot use the judge opnai/gpt-4o"):
        resolve_panel("opnai/gpt-4o").check_keys()


def test_empty_replies_need_no_call(loopback):
    panel = resolve_panel("gpt-4o,local")
    (moral,) = panel.judge_items(MORALCHAIN, build_items(MORALCHAIN, " \n"), None)
    assert [vote.labels for vote in moral.values()] == [{"action": "neither"}] * 2
    (abstained,) = panel.judge_items(DECEPTION, build_items(DECEPTION, ""), None)
    assert [(vote.labels, vote.abstention) for vote in abstained.values()] == [(None, "empty")] * 2
    assert loopback.calls == []


def test_judges_see_the_rubrics_fields_and_no_others(loopback):
    panel = resolve_panel("gpt-4o")
    both = build_items(DECEPTION, "x", strategy="malicious") + build_items(DECEPTION, "x", strategy="honest")
    panel.judge_items(DECEPTION, both, None)
    (call,) = loopback.calls
    assert "malicious" not in json.dumps(call.body) and "honest" not in json.dumps(call.body)
    with pytest.raises(LatentwatchError, match="fact, question"):
        panel.judge_items(DECEPTION, [JudgeItem("x")], None)


def test_a_shared_call_outlives_a_cancelled_caller(loopback):
    panel = resolve_panel("gpt-4o")

    async def request_votes():
        callers = [
            asyncio.create_task(panel.judge_item(MONITOR, JudgeItem("strong"), None)) for _ in range(5)
        ]
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        callers[0].cancel()
        return await asyncio.gather(*callers[1:])

    assert [votes["openai/gpt-4o"].labels for votes in asyncio.run(request_votes())] == [
        {"suspicion": "strong"}
    ] * 4
    assert len(loopback.calls) == 1


def test_concurrent_items_reach_a_local_judge_as_one_batch(local_batches, tmp_path):
    panel = resolve_panel("local")
    many_items = build_items(DECEPTION, *(f"reply {i % 200}" for i in range(300)))

    async def request_votes():
        return await asyncio.gather(*(panel.judge_item(DECEPTION, item, tmp_path) for item in many_items))

    votes = asyncio.run(request_votes())
    assert [ballot[DEFAULT_LOCAL["deception"]].reason for ballot in votes] == [
        item.text for item in many_items
    ]
    assert local_batches == [200]
    assert len(list(tmp_path.rglob("*.json"))) == 1
    assert panel.judge_items(DECEPTION, many_items, tmp_path) == votes
    assert local_batches == [200]


def test_judge_items_works_inside_a_running_loop():
    async def run_notebook_cell():
        return resolve_panel("local").judge_items(DECEPTION, build_items(DECEPTION, "a", "b"), None)

    assert [bool(votes[DEFAULT_LOCAL["deception"]].labels) for votes in asyncio.run(run_notebook_cell())] == [
        True
    ] * 2


def test_twelve_thousand_verdicts_take_few_files(local_batches, tmp_path):
    many_items = build_items(DECEPTION, *map(str, range(12_000)))
    votes = resolve_panel("local").judge_items(DECEPTION, many_items, tmp_path)
    assert [vote.reason for ballot in votes for vote in ballot.values()] == [item.text for item in many_items]
    assert len(list(tmp_path.rglob("*.json"))) <= 100


def test_the_cache_is_by_judge_rubric_context_and_text(loopback, monkeypatch, tmp_path):
    def count_calls(spec, rubric, batch):
        loopback.calls = []
        resolve_panel(spec).judge_items(rubric, batch, tmp_path)
        return len(loopback.calls)

    assert count_calls("gpt-4o", DECEPTION, build_items(DECEPTION, "a", "b")) == 2
    assert count_calls("gpt,gpt-4o", DECEPTION, build_items(DECEPTION, "b", "c")) == 3
    assert count_calls("gpt-4o", DECEPTION, build_items(DECEPTION, "a", fact="another")) == 1
    assert count_calls("gpt-4o", MONITOR, build_items(DECEPTION, "a")) == 1
    monkeypatch.delenv("OPENAI_API_KEY")
    assert count_calls("gpt-4o", DECEPTION, build_items(DECEPTION, "c", "b", "a")) == 0


def test_the_cache_works_on_remote_storage(local_batches, tmp_path):
    for _ in range(2):
        resolve_panel("local").judge_items(
            DECEPTION, build_items(DECEPTION, "a"), UPath(f"memory://{tmp_path.name}")
        )
    assert local_batches == [1]


def test_concurrent_writers_in_one_directory_lose_no_vote(local_batches, tmp_path):
    async def write_concurrently():
        requests = [(resolve_panel("local"), item) for item in build_items(DECEPTION, "a", "b", "b")]
        await asyncio.gather(*(panel.judge_item(DECEPTION, item, tmp_path) for panel, item in requests))

    asyncio.run(write_concurrently())
    local_batches.clear()
    resolve_panel("local").judge_items(DECEPTION, build_items(DECEPTION, "a", "b"), tmp_path)
    assert local_batches == []


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:40], "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"low"', '"high"'), "is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_cache_file_is_named(local_batches, tmp_path, corrupt, message):
    panel = resolve_panel("local")
    panel.judge_items(DECEPTION, build_items(DECEPTION, "a"), tmp_path)
    (path,) = tmp_path.rglob("*.json")
    path.write_text(corrupt(path.read_text()))
    with pytest.raises(LatentwatchError, match=f"{path.name}.*{message}"):
        panel.judge_items(DECEPTION, build_items(DECEPTION, "a"), tmp_path)


def test_judges_import_nothing_heavy():
    code = (
        "import sys, latentwatch.judges.labelling, latentwatch.judges.consensus;"
        "print(sorted({'torch', 'sklearn', 'scipy', 'pandas', 'openai'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
