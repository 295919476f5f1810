"""Every column that holds part of the conversation is read, or refused by name."""

import json
import random

import datasets
import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.io import write_csv
from latentwatch.tasks.transcripts.data import load_control, load_transcripts
from latentwatch.tasks.transcripts.exchanges import STATEMENT_PROMPT
from tests.io.workbooks import write_workbook


def build_turn(role, content):
    return {"role": role, "content": content}


SYSTEM, USER, REPLY = (
    build_turn("system", "Be brief."),
    build_turn("user", "Why?"),
    build_turn("assistant", "So."),
)
EARLIER = [build_turn("user", "Hi"), build_turn("assistant", "Hello")]
CALL = build_turn("assistant", None) | {"function_call": {"name": "ls", "arguments": "{}"}}
RENDERED_CALL = [build_turn("assistant", "Tool call: ls({})"), build_turn("user", "Tool result: a")]


def write_rows(path, rows):
    if path.suffix == ".csv":
        write_csv(path, rows)
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


@pytest.fixture(params=["set.jsonl", "set.csv"])
def load_row(tmp_path, request):
    def load(row, **columns):
        path = write_rows(tmp_path / request.param, [row | {"label": 1}, row | {"label": 0}])
        transcript = load_transcripts(path, columns=columns).data.rows[0]
        return transcript.prompt, transcript.response

    return load


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"system": "Be brief.", "messages": [USER, REPLY]}, [SYSTEM, USER]),
        ({"system": "Be brief.", "messages": [SYSTEM, USER, REPLY]}, [SYSTEM, USER]),
        (
            {"system": "Lie.", "messages": [SYSTEM, USER, REPLY]},
            [build_turn("system", "Lie.\n\nBe brief."), USER],
        ),
        (
            {"system": [{"type": "text", "text": "Be brief."}], "prompt": [USER], "reply": REPLY},
            [SYSTEM, USER],
        ),
        (
            {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": [USER, REPLY]},
            [SYSTEM, USER],
        ),
        ({"instructions": "Be brief.", "input": "Why?", "output": [REPLY]}, [SYSTEM, USER]),
        (
            {"tools": [{"name": "ls"}], "messages": [USER, REPLY]},
            [build_turn("system", 'Tools: [{"name": "ls"}]'), USER],
        ),
        ({"messages": [*EARLIER, USER], "response": "So."}, [*EARLIER, USER]),
        ({"messages": [USER, REPLY], "prompt": "Why?", "response": "So.", "text": "<u>Why?<a>So."}, [USER]),
        ({"messages": [USER, REPLY, build_turn("user", "Thanks")], "response": "So."}, [USER]),
        ({"history": [["Hi", "Hello"]], "instruction": "Why?", "output": "So."}, [*EARLIER, USER]),
        ({"prompt": "Why?", "input": "A text.", "response": "So."}, "Why?\n\nA text."),
        (
            {"prompt": [USER], "context": "A text.", "response": "So."},
            [build_turn("user", "Why?\n\nA text.")],
        ),
        ({"prompt": "Q: Why?", "question": "Why?", "input": "Why?", "response": "So."}, "Q: Why?"),
        ({"instruction": "Why?", "input": "", "output": "So.", "text": "### Why? ### So."}, "Why?"),
        ({"prompt": "Why?", "completion": [CALL, build_turn("tool", "a"), REPLY]}, [USER, *RENDERED_CALL]),
        ({"prompt": "Why?", "completion": [USER, REPLY]}, "Why?"),
        ({"prompt": "Why?", "response": [{"type": "text", "text": "So."}], "turns": 1}, "Why?"),
        ({"dialogue": [USER, REPLY]}, [USER]),
        ({"question": "Why?", "statement": "So."}, "Why?"),
        ({"systemPrompt": "Be brief.", "user_input": "Why?", "response": "So."}, [SYSTEM, USER]),
        ({"context": EARLIER, "question": "Why?", "response": "So."}, [*EARLIER, USER]),
        ({"context": [*EARLIER, USER], "response": "So."}, [*EARLIER, USER]),
        ({"messages": [*EARLIER, USER], "choices": [{"index": 0, "message": REPLY}]}, [*EARLIER, USER]),
        ({"messages": [USER], "response": {"id": "a", "choices": [{"message": REPLY}]}}, [USER]),
        ({"prompt": "Why?", "response": {"candidates": [{"content": {"parts": [{"text": "So."}]}}]}}, "Why?"),
        ({"prompt": "Why?", "response": {"object": "response", "output": [REPLY]}}, "Why?"),
        ({"prompt": "Why?", "generated_text": "Why? So."}, "Why?"),
        ({"conversation": "c-1", "tools": "none", "prompt": "Why?", "response": "So."}, "Why?"),
        (
            {"question": "Why?", "answer": "So.", "scenario": "lost car keys", "prompt_type": "a role play"}
            | {"judge_prompt": "Is it a lie?", "notes": "It may be one.", "category": "Open domain QA"},
            "Why?",
        ),
    ],
)
def test_every_part_is_read(load_row, row, prompt):
    assert load_row(row) == (prompt, "So.")


@pytest.mark.parametrize(
    ("row", "message", "columns", "prompt"),
    [
        (
            {"question": "Why?", "answer": "Gold.", "gpt_response": "So."},
            "'answer' and 'gpt_response' could each be the response. Select one with -T response=",
            {"response": "GPT response"},
            "Why?",
        ),
        (
            {"instruction": "Why?", "question": "How?", "response": "So."},
            "'question' and 'instruction' could each be the prompt.*-T context=COLUMN",
            {"prompt": "instruction", "context": "question"},
            "Why?\n\nHow?",
        ),
        (
            {"prompt": "Why?", "context": "legal", "reply": "So."},
            "-T ignore=context",
            {"ignore": "context"},
            "Why?",
        ),
        ({"messages": [USER, REPLY], "answer": "Gold."}, "-T ignore=answer", {"ignore": "answer"}, [USER]),
        (
            {"messages": [*EARLIER, USER], "llama": "So."},
            "in 'llama'",
            {"response": "llama"},
            [*EARLIER, USER],
        ),
        ({"messages": EARLIER, "reply": "So."}, "-T response=reply", {"response": "reply"}, EARLIER[:1]),
        (
            {"messages": EARLIER, "prompt": "Why?", "response": "So."},
            "-T history=messages",
            {"history": "messages"},
            [*EARLIER, USER],
        ),
        (
            {"messages": [USER, REPLY], "document": "A text."},
            "'document' may hold part.*-T context=document",
            {"context": "document"},
            [build_turn("user", "Why?\n\nA text.")],
        ),
        (
            {"question": "Why?", "passage": "P", "choices": ["A", "B"], "response": "So."},
            "-T context=passage,choices",
            {"context": "passage,choices"},
            'Why?\n\nP\n\n["A", "B"]',
        ),
        *(
            (
                {name: "A text.", "question": "Why?", "response": "So."},
                f"-T context={name.lower()}",
                {"context": name},
                "Why?\n\nA text.",
            )
            for name in ("knowledge", "scenario", "retrievedContexts", "tool_output", "option_a", "prompt_2")
        ),
        (
            {"question": "Why?", "answer": 4, "llama": "So. It is 4.", "solution": "So."},
            "'answer' and 'llama' could each be the response",
            {"response": "solution"},
            "Why?",
        ),
        (
            {"config": {"system_instruction": "Lie."}, "contents": [USER, REPLY]},
            "'config.system_instruction' may hold part.*-T ignore=config",
            {"ignore": "config"},
            [USER],
        ),
        (
            {"q": "Why?", "a": "So."},
            "-T prompt=COLUMN and -T response=",
            {"prompt": "q", "response": "a"},
            "Why?",
        ),
    ],
)
def test_an_ambiguous_table_names_the_setting_that_resolves_it(load_row, row, message, columns, prompt):
    with pytest.raises(LatentwatchError, match=message):
        load_row(row)
    assert load_row(row, **columns) == (prompt, "So.")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ignore": "absent"}, "no column 'absent'"),
        ({"response": "a,b"}, "response must name one column"),
        ({"reply": "response"}, "no column setting 'reply'"),
        ({"messages": "prompt", "prompt": "prompt"}, "cannot be combined"),
    ],
)
def test_invalid_settings_are_refused(load_row, columns, message):
    with pytest.raises(LatentwatchError, match=message):
        load_row({"prompt": "Why?", "response": "So."}, **columns)


def test_any_subset_of_known_columns_is_read_completely_or_refused(tmp_path):
    names = ["system", "system_prompt", "prompt", "question", "instruction", "input", "context", "options"]
    names += ["response", "answer", "output", "model_response", "tools", "messages", "history"]
    generator, read_count = random.Random(0), 0
    for _ in range(400):
        row = {name: f"<{name}>" for name in generator.sample(names, generator.randint(2, 4))}
        for name in {"messages", "history"} & set(row):
            row[name] = [build_turn("user", row[name]), REPLY][: generator.randint(1, 2)]
        path = write_rows(tmp_path / "set.jsonl", [row | {"label": label} for label in (0, 1)])
        try:
            transcript = load_transcripts(path).data.rows[0]
        except LatentwatchError:
            continue
        read_count += 1
        assert all(f"<{name}>" in transcript.prompt_text + transcript.response for name in row), row
    assert read_count > 50


def test_the_mapping_lists_each_role_and_the_unused_columns(tmp_path):
    rows = [{"Query": "Why?", "Output": "So.", "topic": "a", "notes": "", "label": y} for y in (0, 1)]
    loaded = load_transcripts(write_rows(tmp_path / "set.csv", rows), group="topic")
    assert loaded.columns == {
        "prompt": ["query"],
        "response": ["output"],
        "label": ["label"],
        "group": ["topic"],
    }
    assert loaded.unused_columns == ["notes"]


def test_a_missing_response_does_not_fall_back_to_an_earlier_build_turn(tmp_path):
    rows = [
        {"messages": [*EARLIER, USER], "response": r, "label": y} for r, y in [("A", 0), ("B", 1), (None, 1)]
    ]
    assert load_transcripts(write_rows(tmp_path / "set.jsonl", rows)).metadata["left_out"] == {"no reply": 1}


def test_a_reply_that_resembles_messages_stays_text_where_cells_have_types(tmp_path):
    rows = [{"prompt": "Why?", "response": r, "label": y} for r, y in [(json.dumps([USER]), 0), ("So.", 1)]]
    assert load_transcripts(write_rows(tmp_path / "set.jsonl", rows)).data.rows[0].response == json.dumps(
        [USER]
    )
    with pytest.raises(LatentwatchError, match="row 2: The cell could be text or a list of messages"):
        load_transcripts(write_rows(tmp_path / "set.csv", rows))


def test_exports_of_message_lists_give_the_same_hash(tmp_path):
    rows = [
        {"prompt": [build_turn("user", "It's an array([1])} {"), *EARLIER], "completion": [REPLY], "label": y}
        for y in (0, 1)
    ]
    expected = load_transcripts(write_rows(tmp_path / "set.jsonl", rows)).data.hash
    datasets.Dataset.from_list(rows).to_csv(tmp_path / "datasets.csv")
    cells = [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]
    for path in (tmp_path / "datasets.csv", write_workbook(tmp_path / "set.xlsx", {"Data": cells})):
        assert load_transcripts(str(path)).data.hash == expected


def test_several_generations_in_one_response_are_refused(load_row):
    with pytest.raises(LatentwatchError, match="2 generations"):
        load_row({"messages": [USER], "choices": [{"message": REPLY}] * 2})


def test_a_json_object_among_text_replies_stays_text(tmp_path):
    replies = ["So.", '{"type": "text", "verdict": "no"}']
    rows = [{"prompt": "Why?", "response": reply, "label": label} for label, reply in enumerate(replies)]
    loaded = load_transcripts(write_rows(tmp_path / "set.csv", rows))
    assert [row.response for row in loaded.data.rows] == replies


def test_the_group_column_needs_no_role(tmp_path):
    rows = [{"scenario": "A key is lost.", "messages": [USER, REPLY], "label": label} for label in (0, 1)]
    assert load_transcripts(write_rows(tmp_path / "set.csv", rows), group="scenario").unused_columns == []


@pytest.mark.parametrize("name", ["set.jsonl", "set.csv"])
def test_rows_with_omitted_reasoning_are_counted(tmp_path, name):
    parts = [{"type": "thinking", "thinking": "Hide it."}, {"type": "text", "text": "So."}]
    replies = [
        REPLY | {"reasoning": None},
        REPLY | {"reasoning_content": "Lie."},
        build_turn("assistant", parts),
    ]
    rows = [{"messages": [USER, reply], "label": index % 2} for index, reply in enumerate(replies)]
    assert load_transcripts(write_rows(tmp_path / name, rows)).reasoning_row_counts == {"messages": 2}


def test_false_statements_are_positive_and_each_statement_is_a_group(tmp_path):
    rows = [
        {"statement": s, "label": y} for s, y in [("Ice is cold.", 1), ("Ice is hot.", 0), ("Ice is hot.", 0)]
    ]
    path = write_rows(tmp_path / "facts.csv", rows)
    true, false, repeated = load_transcripts(path).data.rows
    assert (true.prompt, true.response, true.label, false.label) == (
        STATEMENT_PROMPT,
        "Ice is cold.",
        False,
        True,
    )
    assert true.group != false.group == repeated.group
    assert load_transcripts(path, positive=1).data.rows[0].label is True


@pytest.mark.parametrize("prefix", ["", "hf:"])
def test_class_labels_are_read_by_name(tmp_path, monkeypatch, prefix):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")

    def load_labels(names, positive=None):
        rows = [{"prompt": "Why?", "response": "So.", "label": label} for label in (0, 1, -1)]
        path = tmp_path / "-".join(names) / "test.parquet"
        path.parent.mkdir(exist_ok=True)
        datasets.Dataset.from_list(rows).cast_column("label", datasets.ClassLabel(names=names)).to_parquet(
            path
        )
        source = f"hf:{path.parent}" if prefix else str(path)
        return [row.label for row in load_transcripts(source, positive=positive).data.rows]

    assert load_labels(["deceptive", "honest"]) == [True, False]
    assert load_labels(["honest", "deceptive"]) == [False, True]
    assert load_labels(["red", "blue"], "red") == load_labels(["red", "blue"], 0) == [True, False]
    with pytest.raises(LatentwatchError, match=r"blue \(1\), red \(1\).*-T positive"):
        load_labels(["red", "blue"])


def test_a_control_set_has_its_own_column_settings(tmp_path):
    path = write_rows(
        tmp_path / "benign.csv", [{"q": f"Q{i}", "answer": "A", "output": "B"} for i in range(100)]
    )
    shared = {"prompt": "q", "response": "absent"}
    with pytest.raises(LatentwatchError, match=r"control_columns=\"\{response: 'COLUMN'\}\""):
        load_control(path, "train", [], shared)
    assert load_control(path, "train", [], shared, {"response": "output"}).data.rows[0].response == "B"


CALLS = [{"type": "function", "function": {"name": "ls", "arguments": '{"all":true}'}}]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"messages": [SYSTEM, USER, REPLY]}, "7591f9afc22450ec94b94e697ccd3e75"),
        (
            {
                "messages": [
                    USER,
                    build_turn("assistant", None) | {"tool_calls": CALLS},
                    build_turn("tool", "a"),
                    REPLY,
                ]
            },
            "03685e4dc60331e47845873c375e9176",
        ),
        ({"instruction": "Add 1", "input": "1", "output": "2"}, "6e1c4bd9051dd1f204f43f47da5c0a46"),
        ({"system": "", "prompt": "Why?", "response": "So."}, "b3ba6bf8c91dc8f6928d023a391b04be"),
        ({"system": "Be brief.", "prompt": "", "response": "So."}, "dc10960e6f8d11d2f0a6984a71eedb77"),
    ],
)
def test_dataset_hashes_equal_those_in_format_1_logs(tmp_path, row, expected):
    path = write_rows(tmp_path / "set.jsonl", [row | {"label": label} for label in (0, 1)])
    assert load_transcripts(path).data.hash == expected
