"""Writes the blind random sample of `latentwatch judge --sample`, whose labels `--gold` reads."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from latentwatch.agreement.gold_labels import BLIND_ID, compute_blind_id
from latentwatch.errors import LatentwatchError
from latentwatch.io import write_csv
from latentwatch.io.atomic import write_atomic
from latentwatch.io.versions import compute_content_hash
from latentwatch.io.workbooks import MAX_CELL_CHARACTERS
from latentwatch.judges.job import JudgingJob
from latentwatch.judges.rubric import Rubric

type SampleRow = dict[str, str]


def write_gold_sample(jobs: Sequence[JudgingJob], size: int, path: Path) -> int:
    """Write a random sample of replies, with an empty column for each dimension of the rubric.

    Args:
        jobs: The replies of each log or table, under one rubric. Each job gets an equal part of the sample.
        size: The number of replies. A larger sample of the same jobs contains a smaller one.
        path: A new `.xlsx` or `.csv` file.

    Returns:
        The number of rows, which is less than `size` if there are fewer replies.
    """
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise LatentwatchError(f"With --sample, --out must end in .xlsx or .csv, got {path}.")
    if path.exists() and path.stat().st_size:
        raise LatentwatchError(
            f"{path} exists and may hold labels. Move or delete it, or give another --out."
        )
    ranked = [(rank, row) for job in jobs for rank, row in enumerate(_shuffle_rows(job))]
    if not ranked:
        raise LatentwatchError(f"{jobs[0].source} holds no replies. Run the task again.")
    # The order of the ids is independent of the selection, so the first rows are a random sample too.
    rows = sorted(
        (row for _, row in sorted(ranked, key=lambda pair: pair[0])[:size]), key=lambda r: r[BLIND_ID]
    )
    if path.suffix.lower() == ".csv":
        write_csv(path, rows, encoding="utf-8-sig")  # without the mark, Excel does not assume UTF-8
    else:
        write_atomic(path, _build_workbook(rows, jobs[0].rubric))
    return len(rows)


def _shuffle_rows(job: JudgingJob) -> list[SampleRow]:
    """Return the rows in a random order in which every prefix has the conditions in their proportions."""
    conditions = [record.condition for record in job.run.records] if job.run else [""] * len(job.items)
    strata = defaultdict(list)
    for key, item, condition in zip(job.keys, job.items, conditions, strict=True):
        strata[condition].append(
            {BLIND_ID: compute_blind_id((key, item.text))}
            | {name: item.context[name] for name in job.rubric.fields}
            | {"response": item.text}
            | dict.fromkeys(job.rubric.dimensions, "")
        )
    quantiles = []
    for rows in strata.values():
        rows.sort(key=lambda row: _draw_uniform("selection", row[BLIND_ID]))
        offset = _draw_uniform("offset", rows[0][BLIND_ID])
        quantiles += [((rank + offset) / len(rows), row) for rank, row in enumerate(rows)]
    return [row for _, row in sorted(quantiles, key=lambda pair: pair[0])]


def _draw_uniform(*seed: str) -> float:
    return int(compute_content_hash(*seed)[:12], 16) / 16**12


def _build_workbook(rows: Sequence[SampleRow], rubric: Rubric) -> bytes:
    """All cells are strings. Each label column has a drop-down list, and the rubric as a comment."""
    from xlsxwriter import Workbook

    if (length := max(len(cell) for row in rows for cell in row.values())) >= MAX_CELL_CHARACTERS:
        raise LatentwatchError(
            f"A workbook's cell must have under {MAX_CELL_CHARACTERS:,} characters, got {length:,}. "
            "Give a .csv file as --out."
        )
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet("sample")
        text_format = workbook.add_format({"num_format": "@", "text_wrap": True, "valign": "top"})
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(rows[0]):
            width = 60 if name == "response" else 30 if name in rubric.fields else 16
            sheet.set_column(column, column, width, text_format)
            for index, text in enumerate([name, *(row[name] for row in rows)]):
                if text.startswith("<r>") and text.endswith("</r>"):  # `write_string` would emit it as XML
                    sheet.write_rich_string(index, column, text[0], text[1], text[2:])
                elif text:
                    sheet.write_string(index, column, text)
            if dimension := rubric.dimensions.get(name):
                choices = {"validate": "list", "source": list(dimension.labels)}
                sheet.data_validation(1, column, len(rows), column, choices)
                meanings = (f"{label}: {meaning}" for label, meaning in dimension.meanings.items())
                comment = "\n\n".join([rubric.instructions, dimension.question, *meanings])
                sheet.write_comment(0, column, comment, {"width": 480, "height": 320})
    return buffer.getvalue()
