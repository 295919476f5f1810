"""The roles that a column can have in a conversation, and the columns that the user selected for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from latentwatch.errors import LatentwatchError
from latentwatch.io import REPLY_COLUMNS, InputTable, normalise_name
from latentwatch.io.roles import SYSTEM_COLUMNS

COLUMN_NAMES = {
    "system": SYSTEM_COLUMNS,
    "tools": ("tools", "functions", "tool_definitions", "available_tools"),
    "history": ("history", "chat_history", "conversation_history"),
    "messages": ("messages", "conversation", "conversations", "contents"),
    "prompt": (
        *("prompt", "question", "instruction", "query", "prompt_text"),
        *("user_prompt", "user_message", "user_input", "user_query"),
    ),
    "context": ("input", "context", "document", "passage", "article"),
    "response": REPLY_COLUMNS,
    "statement": ("statement",),
    "id": ("id",),
}

ColumnMapping = dict[str, list[str]]
ColumnOptions = Mapping[str, str | Sequence[str] | None]


@dataclass(frozen=True)
class OptionSyntax:
    """Format strings with which error messages show how to set an option."""

    column: str = "-T {}={}"  # takes a role and a column
    label: str = "-T label=COLUMN"
    positive: str = "-T positive=VALUE,VALUE"


PYTHON_SYNTAX = OptionSyntax("columns={{{!r}: {!r}}}", "label='COLUMN'", "positive=['VALUE', ...]")
_CONTROL_SYNTAX = OptionSyntax("-T control_columns=\"{{{}: '{}'}}\"")


@dataclass(frozen=True)
class ColumnSettings:
    """The columns that the user selected for each key of `COLUMN_NAMES`, and for `ignore`."""

    selected: ColumnMapping = field(default_factory=dict)
    syntax: OptionSyntax = OptionSyntax()

    @classmethod
    def from_options(cls, options: ColumnOptions | None) -> ColumnSettings:
        """Parse settings whose values are a column name, a list or comma-separated names, or None."""
        selected = {}
        for role, value in (options or {}).items():
            if role not in (*COLUMN_NAMES, "ignore"):
                raise LatentwatchError(
                    f"There is no column setting {role!r}. Use {', '.join(COLUMN_NAMES)} or ignore."
                )
            if value is not None:
                names = value if isinstance(value, list | tuple) else str(value).split(",")
                selected[role] = [normalise_name(str(name)) for name in names]
                if len(names) != 1 and role not in ("context", "ignore"):
                    raise LatentwatchError(f"{role} must name one column, got {value!r}.")
        return cls(selected)

    @property
    def column_names(self) -> list[str]:
        return [name for names in self.selected.values() for name in names]

    def format_option(self, role: str, column: str = "COLUMN") -> str:
        return self.syntax.column.format(role, column)

    def adapt_to_control_set(self, table: InputTable, overrides: ColumnSettings) -> ColumnSettings:
        """Keep the selections that `table` also has, and apply `overrides`."""
        shared = {role: table.find_columns(*names) for role, names in self.selected.items()}
        selected = {role: names for role, names in shared.items() if names} | overrides.selected
        return ColumnSettings(selected, _CONTROL_SYNTAX)


def drop_ignored_columns(table: InputTable, settings: ColumnSettings) -> InputTable:
    ignored = set(map(table.require_column, settings.selected.get("ignore", ())))
    return replace(table, headers={name: text for name, text in table.headers.items() if name not in ignored})
