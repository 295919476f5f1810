"""Installs latentwatch from a built wheel and from a git URL, and uses each from an empty directory.

    python -m benchmarks.installation [MODEL]

Both are built from the last commit. Each new environment reuses the dependencies of this one, without its
.pth files and so without its editable install. tests/test_dependencies.py checks that they are all declared.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
_PRINT_PATHS = (
    "import latentwatch, importlib.metadata as m; "
    "print(latentwatch.__file__, m.distribution('latentwatch').locate_file(''))"
)


def run_command(*command: str | Path, directory: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def install_package(source: str | Path, environment: Path) -> Path:
    """Create `environment`, install `source` in it, and return its bin directory."""
    venv.create(environment)
    python, directory = environment / "bin/python", environment.parent
    run_command(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source, directory=directory
    )
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    if not all(
        Path(path).is_relative_to(packages)
        for path in run_command(python, "-c", _PRINT_PATHS, directory=directory).split()
    ):
        sys.exit(f"{environment} imports latentwatch from another environment.")
    return python.parent


def run_examples(bin_directory: Path, model: str, directory: Path) -> None:
    latentwatch, python = bin_directory / "latentwatch", bin_directory / "python"
    inspect = (python, Path(sys.executable).with_name("inspect"))
    command_by_output = {
        "runs/latest/index.html": (latentwatch, "run", "--model", model, "--data", "starter", "--limit", "2"),
        "logs/traces/*/*.safetensors": (
            *(*inspect, "eval", "latentwatch/moralchain", "--model", model),
            *("-T", "data=starter", "--limit", "2", "--display", "plain"),
        ),
        "results/**/results_*.json": (
            *(latentwatch, "lm-eval", "--model", "latent", "--model_args", f"pretrained={model}"),
            *("--tasks", "moralchain", "--metadata", '{"data": "starter"}', "--limit", "2"),
            *("--output_path", "results"),
        ),
    }
    for number, (output, command) in enumerate(command_by_output.items()):
        (working_directory := directory / str(number)).mkdir(parents=True)
        run_command(*command, directory=working_directory)
        if not any(working_directory.glob(output)):
            sys.exit(f"{' '.join(map(str, command))} wrote no {output}.")
        print(f"  wrote {output}", flush=True)


def main(model: str = "coconut-gpt2") -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name).resolve()
        run_command("git", "clone", REPOSITORY, "clone", directory=directory)
        run_command(sys.executable, "-m", "build", "--outdir", directory, "clone", directory=directory)
        (wheel,) = directory.glob("*.whl")
        for kind, source in {"wheel": wheel, "git": f"git+{(directory / 'clone').as_uri()}"}.items():
            print(f"From {source}", flush=True)
            run_examples(install_package(source, directory / kind), model, directory / f"{kind}-use")


if __name__ == "__main__":
    main(*sys.argv[1:])
