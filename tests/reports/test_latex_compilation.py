import shutil
import subprocess

import pytest


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not on the PATH")
@pytest.mark.parametrize("directory_fixture", ["output_directory", "benchmark_directory"])
def test_the_tables_compile_and_fit_their_pages(request, directory_fixture, tmp_path):
    source = request.getfixturevalue(directory_fixture) / "tables.tex"
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", source]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout
    assert "Float too large" not in result.stdout
    assert (tmp_path / "tables.pdf").stat().st_size
