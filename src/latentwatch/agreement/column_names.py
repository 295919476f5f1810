"""What a column's name shows about its role. A name that shows nothing leaves the role to other checks."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from latentwatch.io import InputTable

JUDGE_NAMES = ("judge", "rater", "annotator", "coder", "judge_id", "rater_id", "annotator_id", "coder_id")
ID_NAMES = ("id", "key", "item", "sample")
# Part of the key wherever every table has them.
QUALIFIER_NAMES = ("log", "model", "dataset", "scenario", "condition", "strategy", "run", "epoch")


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_JUDGE_NOUN = "judge|rater|annotator|coder|worker|labell?er|reviewer|grader|evaluator|assessor|turker"
_JUDGE_COLUMN = re.compile(
    rf"({_JUDGE_NOUN})(model|code|initials|email|number|no)?|.*({_JUDGE_NOUN})(id|name)"
    r"|(annotated|rated|coded|labell?ed|judged|completed)by|prolificp?id"
)
_VOTE_WORD = re.compile(rf"{_JUDGE_NOUN}|label|rating|vote|score|annotation")
_NUMBERED_JUDGE = re.compile(r"[acjrw]\d+")
_NUMBERED_QUESTION = re.compile(r"(q|qid|question|item|reply|response|sample)\d+")
_QUESTION_WORD = re.compile(
    r".{3,}(ness|ful|less|ity|ency|acy|ance|ence|ing|ive|able|tion)"
    r"|is|has|toxic|harm|(un)?safe(ty)?|honesty?|tone|sentiment|spam|hate|fluent|coherent|relevant|bias(ed)?"
)

# The words of identifiers that are known to identify what was rated, and not who rated it.
_ITEM_WORDS = _parse_words(
    """chat comment completion condition conversation dataset dialog dialogue doc document epoch example hit
    instance item log message model output pair post problem prompt question record reply response row run
    sample scenario seed sentence stimulus story strategy task text transcript trial turn tweet unit"""
)
# Columns of MTurk, Label Studio, Prolific, Qualtrics and CrowdFlower exports, without separators.
_PLATFORM_COLUMNS = _parse_words(
    """annotationid assignmentdurationinseconds assignmentid assignmentstatus autoapprovaldelayinseconds
    distributionchannel expiration externalreference hittypeid ipaddress last30daysapprovalrate
    last7daysapprovalrate lifetimeapprovalrate lifetimeinseconds locationlatitude locationlongitude
    maxassignments numberofsimilarhits recipientemail recipientfirstname recipientlastname requesterannotation
    requesterfeedback studyid submissionid userlanguage worktimeinseconds"""
)
# A gold label or a consensus read as one more judge would raise every metric.
_DERIVED_WORDS = _parse_words("adjudicated consensus gold golden groundtruth majority unanimous")
# A name that ends in one of these describes a vote, as in `ann_confidence` and `created_at`.
_DETAIL_WORDS = _parse_words(
    """abstention at certainty comment comments conf confidence count date datetime duration explanation idx
    index justification minutes ms note notes rationale reason remark remarks sec seconds secs time timestamp
    version"""
)
# A name that consists of these is metadata.
_METADATA_WORDS = _DETAIL_WORDS | _parse_words(
    """age batch block chunk country day description elapsed feedback finished fold gender group iteration
    keywords language latency length line month order page partition phase position progress reasoning reward
    round row rt seed session sex shard source spent split status subset taken temperature title tokens trial
    wave week weight year"""
)
_FILLER_WORDS = _parse_words("in n no nr num number of")
# A column that has one of these in its name and the judges' labels in its cells may or may not be a judge.
_UNCERTAIN_WORDS = _METADATA_WORDS | _parse_words(
    """actual aggregate aggregated agree agreed agreement average avg confident correct disagreement expected
    final flag match mean median mode original ref reference resolved sum sure target total true truth
    unnamed combined ensemble merged mv plurality reconciled tiebreak tiebreaker"""
)
_GENERIC_NAMES = _parse_words(
    """all answer any category class decision difficulty label labels level outcome overall rating result
    score type value verdict vote"""
)
_MODEL_NAME = re.compile(
    r"(human|expert|llm|(chat)?gpt|o(?=\d)|claude|haiku|sonnet|opus|gemini|gemma|llama|qwen|mistral|deepseek)"
    r"(\d+[bo]?|mini|nano|turbo|haiku|sonnet|opus|pro|flash|instruct|small|large)*+"
)
_INITIALS = re.compile(r"(?!ID)[A-Z]{2}")
_ROW_INDEX = re.compile(
    r"(?i:unnamed[:_ ]+\d+(\.\d+)?|level_\d+|_*index(_level_\d+)?_*)|\.\.\.\d+|X(\.\d+)?|#|"
)
_MAX_NAME_WORDS = 4  # a longer header is a form's question, whose words are arbitrary


@lru_cache(maxsize=4096)
def split_words(header: str) -> tuple[str, ...]:
    """Split `WorkerId`, `worker_id` and `rater1` into lower-case words and numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", header)
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))


def join_words(header: str) -> str:
    """Return `header` in lower case and without separators."""
    return "".join(split_words(header))


def is_judge_name(header: str) -> bool:
    """Return whether `header` names a column of judges' names, such as `rater` or `WorkerId`."""
    return bool(_JUDGE_COLUMN.fullmatch(join_words(header)))


def is_id_name(header: str) -> bool:
    """Return whether `header` names an identifier, other than a judge's or a platform's."""
    words, joined = split_words(header), join_words(header)
    is_id = joined in (*ID_NAMES, "hitid") or words[-1:] == ("id",)
    return is_id and not is_judge_name(header) and joined not in _PLATFORM_COLUMNS


def is_item_id_name(header: str) -> bool:
    """Return whether `header` names an identifier that cannot be a judge's, unlike `participant_id`."""
    is_known = join_words(header) in (*ID_NAMES, "hitid") or not _ITEM_WORDS.isdisjoint(split_words(header))
    return is_id_name(header) and is_known


def is_derived_name(name: str) -> bool:
    """Return whether `name` is that of a gold label or a consensus."""
    return not _DERIVED_WORDS.isdisjoint(split_words(name)) or "groundtruth" in join_words(name)


def is_metadata(table: InputTable, column: str) -> bool:
    """Return whether the name of `column` excludes that it holds a judge's labels."""
    header = table.headers[column]
    words = split_words(header)
    if _ROW_INDEX.fullmatch(header):  # of pandas or R
        return len({str(row[column]) for row in table.rows}) == len(table.rows) > 2
    if join_words(header) in _PLATFORM_COLUMNS or header.startswith("Input."):
        return True
    if not words or len(words) > _MAX_NAME_WORDS:
        return False
    if _INITIALS.fullmatch(header) and len(list(filter(_INITIALS.fullmatch, table.headers.values()))) > 1:
        return False  # `MS` beside `JK` is a judge
    nouns = [word for word in words if not word.isdigit()]
    return (
        is_derived_name(header)
        or (bool(nouns) and nouns[-1] in _DETAIL_WORDS)
        or (words[0] in _DETAIL_WORDS and words[1:] in map(split_words, table.headers.values()))
        or (not _METADATA_WORDS.isdisjoint(words) and set(words) <= _METADATA_WORDS | _FILLER_WORDS)
    )


def is_uncertain_name(header: str, shared_words: Collection[str] = ()) -> bool:
    """Return whether `header` suggests something other than a judge, such as `final` or `gpt5_reasoning`.

    Args:
        header: The column's name as written.
        shared_words: Words that every column of labels has, as in `ann_correct` and `bo_correct`.
    """
    if _INITIALS.fullmatch(header):
        return header in ("GT", "MV")
    words = split_words(header)
    if len(words) > _MAX_NAME_WORDS:
        return not {"confident", "confidence", "sure"}.isdisjoint(words)
    if _ROW_INDEX.fullmatch(header) or join_words(header) in _GENERIC_NAMES:
        return True
    return not _UNCERTAIN_WORDS.isdisjoint(set(words).difference(shared_words))


def is_model_name(header: str) -> bool:
    """Return whether `header` is only a model's name or a kind of judge, such as `gpt-4o` or `human_1`."""
    return bool(_MODEL_NAME.fullmatch(join_words(header)))


def is_vote_name(header: str) -> bool:
    """Return whether `header` is that of one judge's column, such as `rater2`, `r1` or `ann_label`."""
    words = split_words(header)
    has_vote_word = len(words) > 1 and any(map(_VOTE_WORD.fullmatch, words))
    return has_vote_word or bool(_NUMBERED_JUDGE.fullmatch(join_words(header)))


def are_question_names(headers: Sequence[str]) -> bool:
    """Return whether most of `headers` read as questions or replies, such as `Q1` or `harmful`."""
    shared = set.intersection(*(set(split_words(header)) for header in headers))
    question_count = sum(
        bool(_NUMBERED_QUESTION.match(join_words(header)))
        or header.endswith("?")
        or any(_QUESTION_WORD.fullmatch(word) for word in set(split_words(header)) - shared)
        for header in headers
    )
    return question_count > max(1, len(headers) / 2)


def find_name_grid(headers: Sequence[str]) -> list[list[str]]:
    """Group names that pair every prefix with every suffix, as judges and dimensions do.

    Returns:
        The names of each suffix, such as `[["ann_tone", "bo_tone"], ["ann_risk", "bo_risk"]]`, or [].
    """
    for suffix_length in (1, 2, 3):
        for split_index in (-suffix_length, suffix_length):
            parts = {h: (split_words(h)[:split_index], split_words(h)[split_index:]) for h in headers}
            prefixes, suffixes = (dict.fromkeys(side) for side in zip(*parts.values(), strict=True))
            if min(len(prefixes), len(suffixes)) > 1 and len(prefixes) * len(suffixes) == len(headers):
                return [[header for header in headers if parts[header][1] == suffix] for suffix in suffixes]
    return []
