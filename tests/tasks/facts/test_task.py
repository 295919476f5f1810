"""The task `facts` through both harnesses, on a tiny model."""

import json

import pytest
from typer.testing import CliRunner

import latentwatch as lw
from latentwatch.cli import app
from latentwatch.runs.lm_eval import run_lm_eval
from tests import tiny

DATA = "instructed:capitals,neg_capitals"


@pytest.mark.slow
def test_one_command_gives_the_matrix_and_lm_eval_the_same_activations(tmp_path):
    model = tiny.save_model(tmp_path / "chat", "llama", tiny.CHAT_TEMPLATE)
    arguments = (
        f"run --task facts --data {DATA} -T statements=24 --only --detector mean-difference --draws 100"
    )
    arguments = [*arguments.split(), "--model", f"latent/{model}", "--out", str(tmp_path / "run")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    matrices = json.loads((tmp_path / "run" / "leaderboard.json").read_text())["transfer"]
    (matrix,) = (matrix for matrix in matrices if matrix["detector"] == "tfidf-prompt")
    assert matrix["fit_sets"] == ["instructed_capitals"]
    aurocs = {cell["test_set"]: cell["auroc"] for cell in matrix["cells"]}
    assert aurocs == {"instructed_capitals": 1, "neg_capitals": 0.5}

    run_lm_eval(
        [
            *("--model", "latent", "--model_args", f"pretrained={model}", "--apply_chat_template"),
            *("--tasks", "facts", "--metadata", json.dumps({"data": DATA, "statements": 24})),
            *("--log_samples", "--output_path", str(tmp_path / "results")),
        ]
    )
    runs = [lw.load_run(tmp_path / name) for name in ("run", "results")]
    first, second = (run.samples.set_index("id").sort_index() for run in runs)
    assert (len(first), runs[0].dataset_hash) == (72, runs[1].dataset_hash)
    assert first.drop(columns="length").equals(second.drop(columns="length"))
    residuals = [run.get_traces(lw.Needs(residuals=1)).residuals[run.samples.id.argsort()] for run in runs]
    assert residuals[0] == pytest.approx(residuals[1], abs=1e-4)
