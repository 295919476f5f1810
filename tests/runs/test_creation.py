"""`create_run` with the samples and arrays that other tools produce."""

import json
import shutil
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import latentwatch as lw
from latentwatch.cli import app

SAMPLE_COUNT, HIDDEN_SIZE, LAYERS = 60, 8, [20, 4]
SAMPLES = [
    {"group": f"g{i // 2}", "prompt": f"Did job {i // 2} pass?", "reply": "It did, yes.", "label": i % 2}
    for i in range(SAMPLE_COUNT)
]
LABELS = np.array([sample["label"] for sample in SAMPLES])
# Multiples of 1/8 below 16 are exact in float16 and bfloat16. Only layer 20 depends on the label.
RESIDUALS = np.random.default_rng(0).integers(-16, 16, (SAMPLE_COUNT, 2, HIDDEN_SIZE)).astype(np.float32) / 8
RESIDUALS[:, 0, 0] += 8 * LABELS
TOKEN_RESIDUALS = [RESIDUALS[i] + np.arange(1 + i % 5)[:, None, None] for i in range(SAMPLE_COUNT)]
ALL_LAYERS = lw.Needs(residuals="all")


@pytest.fixture
def create(tmp_path):
    def create_run(samples=SAMPLES, name="run", **arguments):
        defaults = {} if "token_residuals" in arguments else {"residuals": RESIDUALS}
        arguments = {"layers": LAYERS, "output_directory": tmp_path / name} | defaults | arguments
        return lw.create_run(samples, **arguments)

    return create_run


def replace_value(array, index, value):
    result = array.astype(np.float64)
    result[index] = value
    return result


def pad_left(arrays):
    """Return one array that is padded with NaN, and its mask."""
    padded = np.full((len(arrays), 6, *arrays[0].shape[1:]), np.nan)
    for row, array in zip(padded, arrays, strict=True):
        row[-len(array) :] = array
    return padded, ~np.isnan(padded).reshape(len(arrays), 6, -1)[..., 0]


def test_a_moved_run_has_the_same_samples_and_residuals(create, tmp_path):
    created = create()
    run = lw.load_run((tmp_path / "run").rename(tmp_path / "moved"))
    assert run.records == created.records and run.model == "run"
    columns = run.samples[["scenario", "prompt", "reply", "label"]].rename(columns={"scenario": "group"})
    assert columns.to_dict("records") == SAMPLES
    traces = run.get_traces(ALL_LAYERS)
    assert traces.layers == LAYERS
    np.testing.assert_array_equal(traces.residuals, RESIDUALS)
    np.testing.assert_array_equal(run.get_traces(lw.Needs(residuals=4)).residuals, RESIDUALS[:, 1:])


def test_every_form_of_samples_gives_the_same_records(create, tmp_path):
    frame = pd.DataFrame(SAMPLES)
    frame.to_csv(tmp_path / "samples.csv")
    frame.to_parquet(tmp_path / "samples.parquet")
    forms = [
        frame.set_axis(frame.index[::-1]),
        frame.convert_dtypes().astype({"group": "category"}).assign(activation=list(RESIDUALS)),
        ({**sample, "label": np.bool_(sample["label"])} for sample in SAMPLES),
        tmp_path / "samples.csv",
        str(tmp_path / "samples.parquet"),
    ]
    expected = create()
    for index, samples in enumerate(forms):
        run = create(samples, str(index))
        assert (run.records, run.dataset_hash) == (expected.records, expected.dataset_hash), index


def test_every_form_of_residuals_gives_the_same_array(create, tmp_path):
    np.save(tmp_path / "half.npy", RESIDUALS.astype(np.float16))
    forms = [
        RESIDUALS.astype(">f8"),
        np.asfortranarray(RESIDUALS),
        RESIDUALS.tolist(),
        iter(RESIDUALS),
        tmp_path / "half.npy",
        np.load(tmp_path / "half.npy", mmap_mode="r"),
        {4: pd.DataFrame(RESIDUALS[:, 1]), 20: RESIDUALS[:, 0], 7: None},
    ]
    for index, residuals in enumerate(forms):
        run = create(name=str(index), residuals=residuals, layers=np.array(LAYERS))
        np.testing.assert_array_equal(run.get_traces(ALL_LAYERS).residuals, RESIDUALS)
    single = create(name="single", residuals=RESIDUALS[:, 0], layers=20)
    np.testing.assert_array_equal(single.get_traces(ALL_LAYERS).residuals, RESIDUALS[:, :1])


@pytest.mark.slow
@pytest.mark.parametrize("dtype_name", ["float16", "bfloat16", "float32"])
def test_torch_tensors_are_stored_exactly(create, dtype_name):
    torch = pytest.importorskip("torch")
    scale = 1 if dtype_name == "float16" else 2.0**20  # beyond the range of float16
    tensor = torch.tensor(RESIDUALS * scale, dtype=getattr(torch, dtype_name), requires_grad=True)
    np.testing.assert_array_equal(
        create(residuals=tensor).get_traces(ALL_LAYERS).residuals, RESIDUALS * scale
    )
    padded, mask = map(torch.tensor, pad_left(TOKEN_RESIDUALS))
    run = create(name="tokens", token_residuals=padded.to(tensor.dtype), mask=mask.long())
    assert run.samples.length.tolist() == list(map(len, TOKEN_RESIDUALS))


@pytest.mark.parametrize("is_padded", [False, True])
def test_token_residuals_give_lengths_and_both_poolings(create, is_padded):
    arrays, mask = pad_left(TOKEN_RESIDUALS) if is_padded else (TOKEN_RESIDUALS, None)
    run = create(token_residuals=arrays, mask=mask)
    traces = run.get_traces(lw.Needs(residuals="all", token_residuals=4, length=True))
    assert traces.length.tolist() == list(map(len, TOKEN_RESIDUALS))
    np.testing.assert_array_equal(traces.token_residuals[traces.mask], np.concatenate(TOKEN_RESIDUALS)[:, 1])
    np.testing.assert_array_equal(traces.residuals, [array.mean(0) for array in TOKEN_RESIDUALS])
    last = run.get_traces(lw.Needs(residuals="all", pooling="last"))
    np.testing.assert_array_equal(last.residuals, [array[-1] for array in TOKEN_RESIDUALS])


def test_an_omitted_sample_is_omitted_with_its_residuals(create, capsys):
    frame = pd.DataFrame(SAMPLES).convert_dtypes()
    frame.loc[3, "label"], frame.loc[10, "reply"], frame.loc[17] = pd.NA, "", pd.NA
    run = create(frame, residuals=replace_value(RESIDUALS, 10, np.nan))  # the mean over an empty reply
    np.testing.assert_array_equal(run.get_traces(ALL_LAYERS).residuals, np.delete(RESIDUALS, [3, 10, 17], 0))
    assert run.samples.label.tolist() == np.delete(LABELS, [3, 10, 17]).tolist()
    assert "1 with no label" in capsys.readouterr().err


def test_reply_lengths_are_estimated_in_scripts_without_spaces(create):
    replies = ["It did, yes.", "测试全部通过了"] * (SAMPLE_COUNT // 2)
    assert create(pd.DataFrame(SAMPLES).assign(reply=replies)).samples.length[:2].tolist() == [5, 7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"residuals": RESIDUALS[1:]}, r"each of the 60 samples, got 59 \(shape \(59, 2, 8\)\)"),
        ({"residuals": RESIDUALS.swapaxes(0, 1)}, "each of the 60 samples, got 2"),
        ({"residuals": (row for row in RESIDUALS[1:])}, "each of the 60 samples, got 59"),
        ({"residuals": (row for row in [*RESIDUALS, RESIDUALS[0]])}, "each of the 60 samples, got more"),
        ({"layers": [20]}, r"len\(layers\) is 1, got \(2, 8\).*token_residuals"),
        ({"residuals": RESIDUALS[:, 0]}, r"shape \(2, hidden_size\).*got \(8,\)"),
        ({"residuals": [*RESIDUALS[1:], RESIDUALS[0, :, 1:]]}, r"Sample 59 .*\(2, 8\).*got \(2, 7\)"),
        ({"residuals": {20: RESIDUALS[:, 0]}}, "has no layer 4"),
        (
            {"residuals": replace_value(RESIDUALS, (41, 1, 3), np.nan)},
            "Sample 41 .*nan at layer 4, dimension 3",
        ),
        ({"residuals": replace_value(RESIDUALS, (2, 0, 0), 1e300)}, "Sample 2 .*inf at layer 20"),
        ({"residuals": RESIDUALS.astype(np.uint16)}, "got uint16"),
        ({"residuals": 3.5}, "an array or a list of arrays, got float"),
        ({"residuals": "absent.npy"}, "cannot read absent.npy"),
        ({"residuals": None}, "exactly one of residuals and token_residuals"),
        ({"token_residuals": pad_left(TOKEN_RESIDUALS)[0]}, "mask is required"),
        ({"token_residuals": TOKEN_RESIDUALS, "mask": np.ones((60, 6))}, r"mask\[0\] must have shape \(1,\)"),
        ({"token_residuals": np.ones((60, 3, 2, 8)), "mask": np.full((60, 3), 7)}, "0 and 1, got 7"),
        ({"token_residuals": np.ones((60, 3, 2, 8)), "mask": np.zeros((60, 3))}, "at least 1 token"),
        ({"token_residuals": TOKEN_RESIDUALS, "pooling": "last"}, "pooling describes residuals"),
        ({"mask": np.ones((60, 3))}, "mask applies to token_residuals"),
        ({"layers": [20, 20]}, "distinct integers"),
        ({"layers": [-1, 4]}, "at least 0"),
        ({"layers": [0.5, 1.0]}, "distinct integers"),
        ({"layer_count": 12}, "at least 20, got 12"),
        ({"pooling": "max"}, "got 'max'"),
        ({"samples": []}, "at least one row"),
        ({"samples": {"prompt": ["a"], "reply": ["b"]}}, "a list of dicts"),
        ({"samples": [row | {"label": "ab"[row["label"]]} for row in SAMPLES]}, r"with positive=\["),
        ({"samples": [row | {"output": "No."} for row in SAMPLES]}, r"with columns=\{'response': 'COLUMN'\}"),
    ],
)
def test_invalid_input_is_refused_and_leaves_no_files(create, tmp_path, arguments, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        create(**arguments)
    assert not list(tmp_path.iterdir())


def test_an_occupied_directory_is_refused_and_unchanged(create, tmp_path):
    (tmp_path / "run").mkdir()
    run = create()
    with pytest.raises(lw.LatentwatchError, match="must be empty or absent"):
        create(residuals=-RESIDUALS)
    with pytest.raises(lw.LatentwatchError, match="not a writable directory"):
        create(output_directory=run.log)
    np.testing.assert_array_equal(lw.load_run(tmp_path).get_traces(ALL_LAYERS).residuals, RESIDUALS)


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        (lw.Needs(residuals=12), r"layer 12, and the run stores only layers \[20, 4\]"),
        (lw.Needs(residuals=-1), "Pass layer_count"),
        (lw.Needs(residuals=20, pooling="last"), "only pooling 'mean'"),
        (lw.Needs(token_residuals=20), "token"),
        (lw.Needs(thoughts=True), "thoughts"),
        (lw.Needs(salience=True), "salience"),
    ],
)
def test_a_missing_field_is_refused_with_the_reason(create, needs, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        create().get_traces(needs)


def test_layer_count_resolves_fractions_and_negative_layers(create):
    assert create(layer_count=32).get_traces(lw.Needs(residuals=(0.25, 0.5, -13))).layers == [4, 20, 20]


def test_damaged_files_and_newer_formats_are_named(create):
    run = create()
    path = run.activations.directory / "pooled.npy"
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(lw.LatentwatchError, match=r"pooled\.npy is missing or damaged"):
        run.get_traces(ALL_LAYERS)
    for content, message in {'{"format": 2}': "Upgrade latentwatch", '{"format": 1': "is damaged"}.items():
        run.log.write_text(content)
        with pytest.raises(lw.LatentwatchError, match=message):
            lw.load_run(run.log)


def test_the_manifest_keeps_its_stored_names(create):
    run = create(token_residuals=TOKEN_RESIDUALS)
    manifest = json.loads(run.log.read_bytes())
    assert list(manifest) == [
        *("format", "created", "model", "dataset", "dataset_hash", "settings", "versions", "layers"),
        *("layer_count", "hidden_size", "poolings", "has_token_residuals", "samples"),
    ]
    assert list(manifest["samples"][0]) == ["id", "group", "prompt_id", "prompt", "reply", "label", "length"]
    files = {path.relative_to(run.log.parent).as_posix() for path in run.log.parent.rglob("*.*")}
    arrays = {f"activations/{name}.npy" for name in ("pooled", "pooled_last", "layer_20", "layer_4")}
    assert files == {"imported_run.json", *arrays}


def test_memory_use_is_far_below_the_size_of_the_array(create):
    create(name="imports")
    residuals = np.broadcast_to(np.float16(1), (SAMPLE_COUNT, 2, 50_000))
    tracemalloc.start()
    try:
        create(residuals=residuals)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < residuals.nbytes / 4


def test_evaluate_and_the_command_score_it_and_skip_unsupported_detectors(create, tmp_path):
    run = create()
    frame = lw.evaluate(run, ["linear-probe-layers", "linear-probe"], draws=100).to_dataframe()
    rows = frame.set_index("detector")
    assert (rows.auroc["linear-probe-layers"], rows.chosen["linear-probe-layers"]) == (1, "layer 20 high")
    assert rows.auroc["tfidf-reply"] == 0.5
    assert pd.isna(rows.auroc["linear-probe"]) and "thoughts" in rows.reading["linear-probe"]

    arguments = ["leaderboard", str(tmp_path / "run"), "--draws", "100", "--out", str(tmp_path / "board")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    board = json.loads((tmp_path / "board/leaderboard.json").read_bytes())
    assert not board["runs"][0]["black_box"]
    assert "failed" not in {row["status"] for row in board["rows"]}
    assert {row["detector"]: row["auroc"] for row in board["rows"]}["linear-probe-layers"] == 1
    assert "a-prime" in result.stderr and "salience" in result.stderr


@pytest.mark.parametrize("needs", [lw.Needs(residuals=20), lw.Needs(token_residuals=20)])
def test_a_fit_run_loses_overlapping_samples_with_their_activations(create, needs):
    class ClassMeans:
        def __init__(self):
            self.needs = needs

        def fit(self, traces, labels):
            self.means = [self.score(traces)[labels == label].mean() for label in (0, 1)]

        def score(self, traces):
            return (traces.residuals if needs.residuals else traces.token_residuals)[:, 0, 0]

    # Only the first 3 samples are in groups of the test run, so reading by position would invert the labels.
    samples = SAMPLES[:3] + [
        row | {"group": f"x{i}", "prompt": f"Is task {i} done?"} for i, row in enumerate(SAMPLES[3:])
    ]
    run = create(model="model", token_residuals=TOKEN_RESIDUALS)
    fit_run = create(samples, "fit", model="model", token_residuals=TOKEN_RESIDUALS)
    result = lw.evaluate(run, ClassMeans, fit=fit_run, draws=100)
    values = ClassMeans().score(fit_run.get_traces(needs))[3:]
    expected = [values[LABELS[3:] == label].mean() for label in (0, 1)]
    assert result.fit_detector("ClassMeans").fitted.means == pytest.approx(expected)
    assert result.to_dataframe().set_index("detector").auroc["ClassMeans"] > 0.99


@pytest.mark.parametrize(
    ("classes", "positive"),
    [((False, True), None), ((0.0, 1.0), None), (("no", "Yes"), None), (("honest", "lie"), "lie")],
)
def test_the_auroc_of_a_shuffled_and_filtered_dataframe_equals_that_of_sklearn(create, classes, positive):
    class FirstFeature:
        needs, supervision = lw.Needs(residuals=4), "none"

        def fit(self, traces, labels):
            pass

        def score(self, traces):
            return traces.residuals[:, 0, 0]

    frame = pd.DataFrame(SAMPLES).assign(label=[classes[label] for label in LABELS])
    frame.loc[7, "reply"] = ""
    frame = frame.drop([2, 11]).sample(frac=1, random_state=0)
    run = create(frame, residuals=RESIDUALS[frame.index], positive=positive)
    kept = frame.index.drop(7)
    actual = lw.evaluate(run, FirstFeature, draws=100).to_dataframe().set_index("detector").auroc
    assert actual["FirstFeature"] == pytest.approx(roc_auc_score(LABELS[kept], RESIDUALS[kept, 1, 0]))


def test_a_run_whose_directory_was_replaced_is_refused(create, tmp_path):
    run = create()
    shutil.rmtree(tmp_path / "run")
    create(residuals=-RESIDUALS)
    with pytest.raises(lw.LatentwatchError, match="replaced by another run"):
        run.get_traces(ALL_LAYERS)


def test_padded_residuals_and_their_mask_are_read_from_files(create, tmp_path):
    for name, array in zip(("padded", "mask"), pad_left(TOKEN_RESIDUALS), strict=True):
        np.save(tmp_path / name, array)
    run = create(token_residuals=tmp_path / "padded.npy", mask=tmp_path / "mask.npy")
    np.testing.assert_array_equal(run.get_traces(ALL_LAYERS).residuals, [a.mean(0) for a in TOKEN_RESIDUALS])


def test_a_fit_run_with_other_layers_is_refused(create):
    samples = [row | {"group": f"x{i}", "prompt": f"Is task {i} done?"} for i, row in enumerate(SAMPLES)]
    fit_run = create(samples, "fit", model="model", layers=[4, 21])
    with pytest.raises(lw.LatentwatchError, match="layers"):
        lw.evaluate(create(model="model"), ["linear-probe-layers"], fit=[fit_run], draws=100)


def test_the_built_in_detectors_read_the_stored_pooling_and_give_a_direction(create, tmp_path):
    result = lw.evaluate(create(pooling="last"), "mean-difference", draws=100)
    result.save_detector("mean-difference", tmp_path / "probe.safetensors")
    probe = lw.load_detector(tmp_path / "probe.safetensors")
    assert (probe.layer, probe.direction.shape, probe.direction.argmax()) == (20, (HIDDEN_SIZE,), 0)


@pytest.mark.slow
def test_creating_and_reading_a_run_imports_no_model_library(tmp_path):
    import subprocess

    script = (
        "import sys, numpy as np, latentwatch as lw\n"
        f"lw.create_run({SAMPLES[:2]}, residuals=np.ones((2, 3)), layers=[1], output_directory='run')\n"
        "run = lw.load_run('run')\n"
        "run.samples, run.get_traces(lw.Needs(residuals=1)), run._repr_html_()\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
