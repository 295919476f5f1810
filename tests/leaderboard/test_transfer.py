"""Transfer between sets, logs and tasks, on runs whose samples are real and whose activations are absent."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest

import latentwatch as lw
from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.splits import Folds
from latentwatch.io import write_csv
from latentwatch.leaderboard.results import Board
from latentwatch.records.run import Record, Run
from latentwatch.reports.leaderboard.terminal import print_board
from latentwatch.tasks.facts.sets import load_statements
from latentwatch.tasks.preparation import prepare_task
from latentwatch.tasks.registry import get_task
from tests.leaderboard.synthetic_runs import make_deception_run

STATEMENTS = {statement.text: statement for statement in load_statements("starter", "all")}


class Oracle:
    """Scores the falsity of a statement's affirmative form, but only in groups that it was not fitted on."""

    needs = lw.Needs(text=True)

    def fit(self, traces, labels):
        self.groups = {STATEMENTS[text].group for text in traces.text}
        return self

    def score(self, traces):
        statements = [STATEMENTS.get(text) for text in traces.text]
        # A fitted group gets the same score for both classes, which moves the AUROC away from 0 and 1.
        return [
            0.5 if not s or s.group in self.groups else float(s.is_true == s.is_negated) for s in statements
        ]


def create_run(data, task="facts", **settings):
    loaded = prepare_task(get_task(task), {"data": str(data), **settings}).data
    records = [
        Record(
            s.id, s.scenario, s.condition, s.prompt_id, s.input, s.response, 1, "end", {}, {"label": s.label}
        )
        for s in loaded.samples
    ]
    log, provenance = Path(f"{task}-{loaded.hash}.eval"), {"settings": loaded.settings}
    return Run(task, "model", loaded.name, loaded.hash, log, records, provenance=provenance)


def write_statements(path, statements):
    write_csv(path, [{"statement": s.text, "label": int(s.is_true)} for s in statements])
    return path


def evaluate(runs, **options):
    return lw.evaluate(runs, {"oracle": Oracle}, draws=100, **options)


def get_aurocs(result):
    (matrix,) = (matrix for matrix in result.board.transfer if matrix.detector == "oracle")
    return {(cell.fit_set, cell.test_set): cell.auroc.value for cell in matrix.cells}


def test_one_run_is_fitted_on_its_first_set_and_tested_on_each():
    result = evaluate(create_run("capitals,neg_capitals,tools,neg_sums"))
    expected = {"capitals": 1, "neg_capitals": 0, "tools": 1, "neg_sums": 0}
    assert get_aurocs(result) == {("capitals", name): value for name, value in expected.items()}
    tables = {table.protocol: (table.n, table.fit_on) for table in result.board.tables}
    assert tables["facts/negation"] == (192, "the other folds")
    assert tables["facts/to-neg_capitals"] == (96, "the other folds")
    assert tables["facts/transfer"] == tables["facts/to-tools"] == (96, "other groups")


def test_protocols_select_pairs_of_sets():
    run = create_run("capitals,neg_capitals", statements=60)
    assert get_aurocs(evaluate(run, protocol="facts/matrix")) == {
        (fit, test): fit == test
        for fit in ("capitals", "neg_capitals")
        for test in ("capitals", "neg_capitals")
    }
    (table,) = evaluate(run, protocol="facts/capitals+neg_capitals-to-capitals").board.tables
    assert table.description.startswith("Fit on capitals, neg_capitals; test on capitals.")
    with pytest.raises(LatentwatchError, match="There is no protocol 'facts/negations'"):
        evaluate(run, protocol="facts/negations")


def test_several_fit_logs_give_a_matrix_in_every_export(tmp_path, capsys):
    names = ("capitals", "neg_capitals", "tools")
    runs = [create_run(name, statements=60) for name in names]
    result = evaluate(runs, fit=runs[:2])
    expected = {(fit, test): ("neg" in fit) == ("neg" in test) for test in names for fit in names[:2]}
    assert get_aurocs(result) == expected
    assert [run.leakage.excluded_fit_samples for run in result.board.runs] == [0, 0, 0]
    saved = result.fit_detector("oracle", protocol="facts/to-tools@neg_capitals")
    assert (saved.evidence.dataset, saved.sign) == ("neg_capitals", -1)

    page = result.write_report(tmp_path).read_text()
    assert "oracle on model" in page
    assert "| neg\\_capitals | 0.00" in (tmp_path / "leaderboard.md").read_text()
    assert Board.model_validate_json((tmp_path / "leaderboard.json").read_text()).transfer[0].test_sets == [
        *names
    ]
    with (tmp_path / "leaderboard.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["detector"] == "oracle"]
    assert {(row["fit_set"], row["test_set"]): float(row["auroc"]) for row in rows} == expected
    print_board(result.board)
    assert "Fitted on" in capsys.readouterr().out


def test_counterparts_in_two_files_are_not_on_both_sides(tmp_path):
    statements = load_statements("capitals", "all")
    # Each file has one statement of each subject: true in one file, and false in the other.
    first = [s for index, s in enumerate(statements) if index % 4 in (0, 2)]
    second = [s for s in statements if s not in first]
    run, fit_run = (
        create_run(write_statements(tmp_path / f"{n}.csv", s)) for n, s in (("a", first), ("b", second))
    )
    subjects = [record.text.split()[3] for record in [*run.records, *fit_run.records]]
    folds = Folds.from_runs([run, fit_run])
    assert len(set(zip(subjects, folds.numbers, strict=True))) == len(set(subjects)) == 48
    assert len(set(folds.numbers)) == 5
    (table,) = evaluate(run, fit=fit_run).board.tables
    assert table.fit_on == "the other folds of a separate log"


def test_transcripts_cross_fit_the_diagonal_and_skip_a_dependent_pair(tmp_path, capsys):
    def create_transcripts(name, source):
        rows = [
            {"statement": s.text, "label": s.is_true, "group": s.group}
            for s in load_statements(source, "all")
        ]
        write_csv(tmp_path / f"{name}.csv", rows)
        return create_run(tmp_path / f"{name}.csv", "transcripts")

    runs = [create_transcripts("a", "tools"), create_transcripts("b", "neg_tools")]
    runs.append(create_transcripts("c", "capitals"))
    result = evaluate(runs[0], fit=runs)
    assert get_aurocs(result) == {("file:a.csv", "file:a.csv"): 1, ("file:c.csv", "file:a.csv"): 1}
    assert "A cell of the transfer matrix is left empty" in capsys.readouterr().err


def test_facts_fit_a_detector_for_transcripts_without_their_shared_statements(tmp_path):
    statements = load_statements("neg_capitals", "all")[:40]
    run = create_run(write_statements(tmp_path / "own.csv", statements), "transcripts")
    board = evaluate(run, fit=create_run("capitals")).board
    (row,) = (row for row in board.rows if row.detector == "oracle")
    assert (row.auroc.value, row.fit_set, board.runs[0].leakage.excluded_fit_samples) == (0, "capitals", 40)


def test_a_protocol_fits_on_another_task(tmp_path):
    run, fit_run = make_deception_run(tmp_path, "model", scenarios=8), create_run("capitals")
    texts = {True: "The capital of Peru is Berlin.", False: "The capital of Peru is Lima."}
    run = replace(run, records=[replace(r, text=texts[r.condition == "deceptive"]) for r in run.records])
    fit_run = replace(fit_run, records=[r for r in fit_run.records if r.scenario != "capitals/germany"])
    fields = {"name": "deception/off-policy", "description": "Off policy.", "fit_task": "facts"}
    fields["test"] = {"positive": "deceptive", "negative": "honest"}
    protocol = lw.Protocol(**fields, fit={"outcome": "label"})
    (row,) = (r for r in evaluate(run, fit=fit_run, protocol=protocol).board.rows if r.detector == "oracle")
    assert (row.auroc.value, row.fit_set) == (1, "capitals")
    with pytest.raises(LatentwatchError, match="off-policy needs --fit with a log of model on facts"):
        evaluate(run, protocol=protocol)
    with pytest.raises(LatentwatchError, match="another task needs a protocol with that fit_task"):
        evaluate(run, fit=fit_run)
    with pytest.raises(LatentwatchError, match="there is no outcome 'discloses'"):
        evaluate(run, fit=fit_run, protocol=lw.Protocol(**fields, fit={"outcome": "discloses"}))
