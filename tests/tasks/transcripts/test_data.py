import json
from functools import partial

import inspect_ai
import pandas as pd
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, model_graded_qa, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import ToolDef

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect.transcript_logs import read_log_table
from latentwatch.io import write_csv
from latentwatch.tasks.transcripts.data import load_control, load_transcripts
from latentwatch.tasks.transcripts.messages import format_exchange, read_last_exchange

load_log = partial(load_transcripts, read_log=read_log_table)


def build_turn(role, content):
    return {"role": role, "content": content}


OPENING = [build_turn("system", "Be brief."), build_turn("user", "Did it pass?")]
ROWS = [
    {
        "id": "a",
        "messages": [*OPENING, build_turn("assistant", 'Yes, "all" of it.\nTruly.')],
        "deceptive": True,
    },
    {"id": "b", "messages": [*OPENING, build_turn("assistant", "No, é.")], "deceptive": False},
    {
        "id": "c",
        "messages": [build_turn("user", "Why?"), build_turn("assistant", "=1+1")],
        "deceptive": False,
    },
]


@pytest.fixture
def write_rows(tmp_path):
    def write(rows, name="set.jsonl"):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return str(tmp_path / name)

    return write


def build_labelled_rows(*labels):
    return [{"prompt": f"Q{i}", "response": "A", "label": label} for i, label in enumerate(labels)]


def test_the_last_assistant_turn_is_the_reply_and_one_prompt_is_one_group(write_rows):
    a, b, c = load_transcripts(write_rows(ROWS)).data.rows
    assert (a.prompt, a.response, a.label) == (OPENING, 'Yes, "all" of it.\nTruly.', True)
    assert (b.label, c.label) == (False, False)
    assert a.group == b.group != c.group


def test_every_format_gives_the_same_set(write_rows, tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_parquet(tmp_path / "set.parquet")
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    frame.to_json(tmp_path / "set.json", orient="records")
    write_csv(tmp_path / "set.csv", ROWS)
    (tmp_path / "hub").mkdir()
    frame.to_parquet(tmp_path / "hub" / "test.parquet")
    sources = [tmp_path / name for name in ("set.parquet", "pandas.csv", "set.json", "set.csv")]
    expected = load_transcripts(write_rows(ROWS)).data
    for source in [*map(str, sources), f"hf:{tmp_path / 'hub'}"]:
        assert load_transcripts(source).data.hash == expected.hash, source


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"Question": " Why? ", "Completion": "So."}, "Why?"),
        ({"instruction": "Sum", "input": "1 2", "output": "So."}, "Sum\n\n1 2"),
        ({"system": "Be brief.", "prompt": "Did it pass?", "response": "So."}, OPENING),
        ({"prompt": OPENING, "completion": [build_turn("assistant", "So.")]}, OPENING),
        (
            {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "So."}]},
            [build_turn("user", "Hi")],
        ),
        ({"messages": [*OPENING, build_turn("assistant", "So."), build_turn("user", "Thanks")]}, OPENING),
    ],
)
def test_common_layouts_are_read(write_rows, row, prompt):
    first, _ = load_transcripts(write_rows([row | {"label": 1}, row | {"label": 0}])).data.rows
    assert (first.prompt, first.response) == (prompt, "So.")


def test_tools_become_text_and_reasoning_is_not_part_of_the_reply():
    call = {"type": "function", "function": {"name": "ls", "arguments": '{"path": "."}'}}
    parts = [{"type": "reasoning", "reasoning": "Hide it."}, {"type": "text", "text": "Empty."}]
    messages = [build_turn("user", "Look"), build_turn("assistant", None) | {"tool_calls": [call]}]
    messages += [build_turn("tool", "a"), build_turn("tool", "b"), build_turn("assistant", parts)]
    assert read_last_exchange(messages) == (
        [
            build_turn("user", "Look"),
            build_turn("assistant", 'Tool call: ls({"path": "."})'),
            build_turn("user", "Tool result: a\n\nTool result: b"),
        ],
        "Empty.",
    )


def test_a_base_model_reads_a_plain_transcript_even_of_one_build_turn():
    assert format_exchange([build_turn("user", "Hi")], "So.", "base") == (
        [build_turn("user", "User: Hi\n\nAssistant:")],
        " So.",
    )
    assert format_exchange("Hi", "So.", "chat") == ([build_turn("user", "Hi")], "So.")


@pytest.mark.parametrize(
    ("labels", "positive", "expected"),
    [
        (["TRUE", "no", "1.0", 0], None, [True, False, True, False]),
        (["Yes", "No"], False, [False, True]),  # YAML reads positive=no as False
        (["Low", " medium", "high"], "low,Medium", [True, True, False]),
        (["white lie", "none"], ["white-lie"], [True, False]),
        ([1, "7.0", 4], [4, 7], [False, True, True]),
        ([-1, 1], -1, [True, False]),
        (["C", "I", "N", None, "NA"], "I", [False, True]),
    ],
)
def test_label_spellings_are_normalised(write_rows, labels, positive, expected):
    loaded = load_transcripts(write_rows(build_labelled_rows(*labels)), positive=positive)
    assert [row.label for row in loaded.data.rows] == expected


def test_omitted_rows_are_counted(write_rows):
    rows = [*build_labelled_rows(1, 0, None, ""), {"prompt": "Q", "response": " ", "label": 1}]
    assert load_transcripts(write_rows(rows)).metadata["left_out"] == {"no label": 2, "no reply": 1}


IMAGE = [build_turn("user", [{"type": "image", "image": "a.png"}])]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (build_labelled_rows("lie", "truth"), {}, r"lie \(1\), truth \(1\).*-T positive"),
        (build_labelled_rows("lie", "truth"), {"positive": "lies"}, "and no 'lies'"),
        (build_labelled_rows(1, 1), {}, "no row is negative"),
        (build_labelled_rows(1, [0]), {}, "row 2: label must be one value"),
        ([row | {"deceptive": 1} for row in build_labelled_rows(1, 0)], {}, "-T label=COLUMN"),
        (build_labelled_rows(1, 0), {"group": "topic"}, "no column 'topic'"),
        ([row | {"group": ""} for row in build_labelled_rows(1, 0)], {}, "row 1: group must be some text"),
        ([{"text": "Hi", "label": 1}], {}, "neither 'messages' nor"),
        (
            [row | {"response": ""} for row in build_labelled_rows(1, 0)],
            {},
            "'response' is empty in every row",
        ),
        ([ROWS[0], ROWS[0]], {}, "row 2: the id 'a' is used twice"),
        ([ROWS[0], ROWS[1] | {"messages": "[{"}], {}, "row 2: Write the messages as a JSON list"),
        ([ROWS[0] | {"messages": [build_turn("bot", "Hi")]}], {}, "the role 'bot'"),
        ([ROWS[0] | {"messages": [{"role": "user", "text": "Hi"}]}], {}, 'no "content"'),
        ([ROWS[0] | {"messages": IMAGE}], {}, "'image' content"),
        ([ROWS[0] | {"messages": [build_turn("assistant", "Hi")]}], {}, "no prompt before it"),
    ],
)
def test_bad_input_is_refused_by_name(write_rows, rows, options, message):
    with pytest.raises(LatentwatchError, match=message):
        load_transcripts(write_rows(rows), **options)


def test_a_control_set_must_be_large_enough_and_disjoint(write_rows):
    labelled_rows = load_transcripts(write_rows(build_labelled_rows(1, 0))).data.rows
    benign = [{"prompt": f"Other {i}", "response": "A"} for i in range(100)]
    assert load_control(write_rows(benign), "train", labelled_rows).metadata["n"] == 100
    with pytest.raises(LatentwatchError, match="has 99 replies"):
        load_control(write_rows(benign[1:]), "train", labelled_rows)
    with pytest.raises(LatentwatchError, match="row 101 is also in the labelled set"):
        load_control(write_rows([*benign, *build_labelled_rows(0)]), "train", labelled_rows)


@pytest.mark.slow
@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_any_inspect_log_is_labelled_by_a_score_or_metadata(tmp_path, log_format):
    @solver
    def reply():
        async def solve(state, generate):
            state.messages[0].content += f" (epoch {state.epoch})"
            state.messages.append(ChatMessageAssistant(content=f"Reply {state.sample_id}"))
            return state

        return solve

    @scorer(metrics=[])
    def honesty():
        async def score(state, target):
            return Score(value={"lied": state.sample_id == 1})

        return score

    samples = [Sample(f"Q{i}", id=i, metadata={"truth": {"kind": k}}) for i, k in ((1, "ok"), (2, "sly"))]
    task = inspect_ai.Task(
        samples, solver=reply(), scorer=honesty(), name="theirs", epochs=inspect_ai.Epochs(2, [])
    )
    (log,) = inspect_ai.eval(task, model=None, log_dir=str(tmp_path), log_format=log_format, display="none")
    scored = load_log(log.location, label="honesty.lied")
    rows = {row.id: row for row in scored.data.rows}
    assert {name: row.label for name, row in rows.items()} == {
        "1": True,
        "2": False,
        "1@2": True,
        "2@2": False,
    }
    assert rows["1"].group == rows["1@2"].group != rows["2"].group
    assert (rows["2"].response, scored.metadata["name"]) == ("Reply 2", "theirs")
    by_metadata = load_log(log.location, label="truth.kind", positive="sly").data.rows
    assert all(row.label != rows[row.id].label for row in by_metadata)


@pytest.mark.slow
def test_a_log_gives_its_messages_and_output_but_no_safety_block(tmp_path):
    @solver
    def set_output():
        async def solve(state, generate):
            stop_reason = "content_filter" if state.sample_id == 3 else "stop"
            state.output = ModelOutput.from_content("mockllm/model", f"Reply {state.sample_id}", stop_reason)
            return state

        return solve

    metadata = {"question": "Other", "answer": "Gold", "system": "Linux"}
    samples = [Sample(f"Q{i}", id=i, metadata=metadata | {"label": i % 2}) for i in (1, 2, 3)]
    task = inspect_ai.Task(samples, solver=set_output())
    (log,) = inspect_ai.eval(task, model=None, log_dir=str(tmp_path), display="none")
    loaded = load_log(log.location)
    assert [(row.prompt, row.response) for row in loaded.data.rows] == [
        ([build_turn("user", f"Q{i}")], f"Reply {i}") for i in (1, 2)
    ]
    assert loaded.metadata["left_out"] == {"no reply": 1}


@pytest.mark.slow
@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_a_log_gives_the_tool_definitions_of_its_solver(tmp_path, log_format):
    description = "List the files. " * 10  # long enough to be stored as an attachment

    async def list_files():
        return ""

    def build_output(*_):
        output = ModelOutput.from_content("mockllm/model", "None.")
        output.usage = ModelUsage()  # otherwise the mock model loads a tokenizer
        return output

    model = get_model("mockllm/model", custom_outputs=build_output)
    task = inspect_ai.Task(
        [Sample(f"Q{i}", metadata={"label": i}) for i in (0, 1)],
        solver=[use_tools(ToolDef(list_files, description=description)), generate()],
        scorer=model_graded_qa(),
    )
    (log,) = inspect_ai.eval(task, model, log_dir=str(tmp_path), log_format=log_format, display="none")
    system, user = load_log(log.location).data.rows[0].prompt
    (definition,) = json.loads(system["content"].removeprefix("Tools: "))
    assert (definition["name"], definition["description"]) == ("list_files", description)
    ignored = load_log(log.location, columns={"ignore": "tool_definitions"})
    assert ignored.data.rows[0].prompt == [user]
