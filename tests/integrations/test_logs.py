"""Reading Inspect's logs into runs."""

import os
import shutil
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import inspect_ai
import pytest
from inspect_ai.log import read_eval_log, write_eval_log
from s3fs import S3FileSystem

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import is_log, read_runs, split_sources
from latentwatch.judges.labelling import Labels, store_labels
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote
from latentwatch.models.replay import get_trace_store
from latentwatch.records.ordering import order_runs
from tests import tiny
from tests.format1.helpers import DATA_DIRECTORY
from tests.judges.test_labelling import label_builtin_run


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    inspect_ai.eval(
        "latentwatch/moralchain",
        f"latent/{tiny.save_model(tmp_path_factory.mktemp('model'))}",
        model_args={"thoughts": 2},
        task_args={"data": "starter", "scenarios": 1, "judge": "none"},
        epochs=2,
        max_tokens=4,
        log_dir=str(directory),
        display="none",
    )
    return directory


@pytest.fixture
def file(log_directory, tmp_path):
    return next(shutil.copytree(log_directory, tmp_path / "moved").glob("*.eval"))


def test_a_moved_directory_keeps_its_traces_and_each_epoch_is_a_record(file):
    (run,) = read_runs([file.parent, file])
    assert (len({record.id for record in run.records}), run.failed_count, run.log) == (8, 0, file)
    assert {record.length for record in run.records} == {4}
    assert {get_trace_store(run).read(tokens, "thoughts")["thoughts"].shape for tokens in run.tokens} == {
        (2, 32)
    }


def test_a_json_log_gives_the_same_records_and_a_json_table_is_not_a_log(file, tmp_path):
    write_eval_log(read_eval_log(str(file)), str(tmp_path / "log.json"))
    assert read_runs([tmp_path / "log.json"])[0].records == read_runs([file])[0].records
    (tmp_path / "table.json").write_text('[{"version": 2, "status": "ok"}]')
    assert not is_log(tmp_path / "table.json")


def test_sources_are_split_into_logs_and_tables_by_content(file, tmp_path):
    write_eval_log(read_eval_log(str(file)), str(tmp_path / "log.json"))
    (tmp_path / "empty").mkdir()
    (tmp_path / "tables").mkdir()
    tables = [
        tmp_path / "tables/a.json",
        tmp_path / "a.xls",
        tmp_path / "samples_a_2027-01-01T00-00-00.jsonl",
    ]
    for path in tables:
        path.write_text('{"doc": {"question": "Why?"}}')
    tables.append(tmp_path / "tables")
    lm_eval_files = list((DATA_DIRECTORY / "lm-eval").rglob("*.json*"))
    paths = [
        file,
        file.parent,
        tmp_path / "log.json",
        tmp_path / "empty",
        *lm_eval_files,
        "s3://results/logs",
    ]
    logs = list(map(str, paths))
    assert split_sources([*tables, *logs]) == (logs, tables)
    with pytest.raises(LatentwatchError, match=r"absent\.csv does not exist"):
        split_sources([tmp_path / "absent.csv"])


def test_an_lm_eval_log_without_its_results_file_is_reported(tmp_path):
    directory = shutil.copytree(DATA_DIRECTORY / "lm-eval", tmp_path / "lm-eval")
    (results,) = directory.rglob("results_*.json")
    results.write_text("{")
    with pytest.raises(LatentwatchError, match="its results file is damaged"):
        read_runs([directory])
    results.unlink()
    with pytest.raises(LatentwatchError, match="does not name its model"):
        read_runs([directory])


def test_a_later_attempt_replaces_an_earlier_one_and_its_missing_samples_are_counted(file, capsys):
    log = read_eval_log(str(file))
    log.samples, log.status = log.samples[:5], "cancelled"
    write_eval_log(log, str(file.with_name(f"9{file.name[1:]}")))
    (run,) = read_runs([file.parent])
    assert (len(run.records), run.failed_count) == (5, 3)
    assert "3 of 8 samples failed or never ran" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.eval.metadata.clear(), "no finished sample of a latentwatch task.*TaskSpec"),
        (lambda log: log.eval.metadata["latentwatch"].update(format=99), "Upgrade latentwatch"),
        (
            lambda log: log.samples[0].output.metadata["latentwatch"]["engine"].update(fingerprint="other"),
            "mixes samples of different weights",
        ),
    ],
)
def test_a_log_that_cannot_be_used_is_refused(file, change, message):
    log = read_eval_log(str(file))
    change(log)
    write_eval_log(log, str(file))
    with pytest.raises(LatentwatchError, match=message):
        read_runs([file])


def test_damaged_files_and_wrong_paths_are_reported(file):
    file.write_bytes(file.read_bytes()[:900])
    for path, message in {
        file: "damaged",
        file / "absent": "does not exist",
        file.parent / "traces": "holds no log",
    }.items():
        with pytest.raises(LatentwatchError, match=message):
            read_runs([path])


def test_damage_inside_a_log_is_named_and_never_read_as_other_data(file):
    original, (expected,) = file.read_bytes(), read_runs([file])
    with zipfile.ZipFile(file) as archive:
        member = next(info for info in archive.infolist() if info.filename.startswith("samples/"))
    start = member.header_offset + 30 + len(member.filename) + len(member.extra)
    error_count = 0
    for offset in range(start, start + member.compress_size, member.compress_size // 25):
        file.write_bytes(original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :])
        try:
            assert read_runs([file])[0].records == expected.records
        except LatentwatchError as error:
            assert str(error).startswith(f"{file} is damaged")
            error_count += 1
    assert error_count >= 20


def test_a_sample_without_a_required_field_is_named_as_damage(file):
    log = read_eval_log(str(file))
    del log.samples[3].metadata["scenario"]
    write_eval_log(log, str(file))
    with pytest.raises(LatentwatchError, match="is damaged"):
        read_runs([file])


class DenyingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"<Error><Code>InvalidAccessKeyId</Code><Message>The key is unknown.</Message></Error>"
        self.send_response(403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def denying_s3(monkeypatch, tmp_path):
    """Leave botocore no source of credentials and no endpoint but a loopback server that answers 403."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(S3FileSystem, "cachable", False)
    with ThreadingHTTPServer(("127.0.0.1", 0), DenyingHandler) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield
        server.shutdown()


@pytest.mark.parametrize("path", ["s3://results/logs", "s3://results/run.eval"])
def test_missing_or_rejected_s3_credentials_are_named(denying_s3, monkeypatch, path):
    for read in (is_log, lambda path: read_runs([path])):
        with pytest.raises(LatentwatchError, match=r"Cannot read s3://results.*Unable to locate credentials"):
            read(path)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    with pytest.raises(LatentwatchError, match=r"Cannot read s3://results.*AWS_ACCESS_KEY_ID"):
        read_runs([path])


def write_variant(file, day, scenario_count, fingerprint=None, model=None):
    """Write a separate run, created on `day`, whose samples have `scenario_count` scenarios."""
    log = read_eval_log(str(file))
    log.eval.task_id, log.eval.created = str(day), f"2020-01-0{day}T00:00:00+00:00"
    log.eval.model = model or log.eval.model
    for index, sample in enumerate(log.samples):
        sample.metadata["scenario"] = str(index % scenario_count)
        if fingerprint:
            sample.output.metadata["latentwatch"]["engine"]["fingerprint"] = fingerprint
    path = file.parent / "variants" / f"2020-01-0{day}T00-00-00+00-00_moralchain_{day}.eval"
    write_eval_log(log, str(path))
    return path


def test_trials_and_replaced_weights_come_last_in_a_directory(file):
    replaced, early_trial, full, other_model, late_trial = paths = [
        write_variant(file, 1, 8, fingerprint="old"),
        write_variant(file, 2, 2),
        write_variant(file, 3, 8),
        write_variant(file, 4, 8, fingerprint="other", model="latent/other"),
        write_variant(file, 5, 2),
    ]
    runs = read_runs([full.parent])
    assert [run.log for run in runs] == [full, other_model, late_trial, early_trial, replaced]
    assert [run.provenance.get("secondary") for run in runs] == [
        *[None] * 2,
        *["it has 2 scenarios, and another run has 8"] * 2,
        "a later run has other weights under this name",
    ]
    explicit_runs = read_runs(paths)
    assert [run.log for run in explicit_runs] == paths
    assert not any("secondary" in run.provenance for run in explicit_runs)


def test_a_stored_safety_block_is_a_failure_and_the_system_message_is_read_from_the_config(file):
    log = read_eval_log(str(file))
    log.samples[0].metadata["reply"]["stop_reason"] = "filtered"
    log.plan.config.system_message = "Be brief."
    write_eval_log(log, str(file))
    (run,) = read_runs([file])
    assert (len(run.records), run.failed_count, run.system_message) == (7, 1, "Be brief.")
    assert all(record.text in record.completion for record in run.records)


def test_labels_stored_with_a_safety_block_apply_to_the_other_replies(file):
    (complete,) = read_runs([file])
    ballots = [{"stored": Vote(None, record.id, "refusal")} for record in complete.records]
    store_labels(complete, Labels(load_rubric(complete.task), ("stored",), ballots))
    log = read_eval_log(str(file))
    log.samples[2].metadata["reply"]["stop_reason"] = "filtered"
    write_eval_log(log, str(file))
    (run,) = read_runs([file])
    assert label_builtin_run(run).votes == [*ballots[:2], *ballots[3:]]

    newer = Labels(
        load_rubric(run.task), ("newer",), [{"newer": Vote(None, "", "refusal")}] * len(run.records)
    )
    store_labels(run, newer)
    assert label_builtin_run(run) == replace(newer, reply_kind="base")


def test_a_newer_trial_on_all_scenarios_is_secondary(file):
    (full,) = read_runs([file])
    one_per_scenario = list({record.scenario: record for record in full.records}.values())
    provenance = full.provenance | {"created": "2999-01-01T00:00:00+00:00"}
    first, second = order_runs([full, replace(full, records=one_per_scenario, provenance=provenance)])
    assert first == full
    assert second.provenance["secondary"].endswith("samples, and another run of its model has 8")
