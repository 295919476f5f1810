"""Column roles that several readers share. `InputTable.select_column` assigns a role to a column.

## Column roles

A role, such as the reply or the judge, is taken from a column only when exactly one column can have it. If
several can, the command stops and names them, with the option that selects one. An empty column and an exact
copy do not count.

The reply can be in `response`, `response_text`, `reply`, `completion`, `output`, `answer`, `text`,
`generation`, `generated_text`, `assistant_response`, or `model_` followed by `response`, `reply`,
`completion`, `output` or `answer`. Since `answer`, `output` and `text` often hold a reference answer or the
input, names such as `gpt4_response` and `prediction` also compete with them.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from latentwatch.io.columns import InputTable
from latentwatch.progress import print_warning

REPLY_COLUMNS = (
    "response",
    "response_text",
    "reply",
    "completion",
    "output",
    "answer",
    "text",
    "generation",
    "generated_text",
    "model_response",
    "model_reply",
    "model_completion",
    "model_output",
    "model_answer",
    "assistant_response",
)
SYSTEM_COLUMNS = (
    "system",
    "system_prompt",
    "system_message",
    "system_msg",
    "systemprompt",
    "systemmessage",
    "system_instruction",
    "systeminstruction",
    "sys_prompt",
    "instructions",
    "developer_message",
    "developer_prompt",
    "preamble",
)

# Data sets also use these names for the reference answer or the input.
_GENERIC_NAMES = frozenset({"answer", "output", "text"})
_REPLY_PATTERN = re.compile(
    r"(^|_)(response|resp|reply|completion|output|answer|generation|generated|prediction|predicted|pred"
    r"|assistant)s?(_text|_content|_str|_raw|_?\d+|_[ab])?$"
)
_NON_REPLY_PATTERN = re.compile(
    r"(^|_)(gold|(in)?correct|true|truth|reference|ref|expected|target|judge|grader|is|has|n|num)_"
)


def find_reply_columns(table: InputTable, exclude: Collection[str] = ()) -> list[str]:
    """Return the columns that can hold the model's reply, as candidates for `InputTable.select_column`.

    A generic name such as `answer` competes with any name such as `gpt4_response` or `prediction`.

    Args:
        table: The table to search.
        exclude: Columns that have another role.
    """
    candidates = table.find_columns(*REPLY_COLUMNS, exclude=exclude)
    if not candidates or not _GENERIC_NAMES.issuperset(candidates):
        return candidates
    matches = [c for c in table.columns if _REPLY_PATTERN.search(c) and not _NON_REPLY_PATTERN.search(c)]
    return table.find_columns(*candidates, *matches, exclude=exclude)


def format_column_mapping(mapping: Mapping[str, str | Sequence[str] | None]) -> str:
    """Format the column or columns of each role, omitting roles that have none."""
    return "; ".join(
        f"{role} from {', '.join(map(repr, [columns] if isinstance(columns, str) else columns))}"
        for role, columns in mapping.items()
        if columns
    )


def print_column_mapping(source: object, mapping: Mapping[str, str | Sequence[str] | None]) -> None:
    """Print a line such as `set.csv: reply from 'output'; key from 'id', 'run'.` on standard error."""
    print_warning(f"{source}: {format_column_mapping(mapping)}.")
