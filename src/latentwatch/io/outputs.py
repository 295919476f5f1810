"""A command's output files: replaced together, and only if that command wrote them and nobody edited them.

A hidden checksum file beside the outputs records what was written. A file that it does not list, such as
one of release 0.1 or of a copy made without hidden files, is identified by its content.

## Output files

A command replaces only the files that it wrote itself and that nobody has edited since. Any other file at an
output path stops it before the work starts: move or delete that file, or give another `--out`. The files of
one command are replaced together, so after a full disk or Ctrl-C the previous set is intact.

A file is identified as follows:

- **A board, an audit or another report**: by its SHA-256 in a hidden file beside it, such as
  `.leaderboard.json.checksums`. Line endings are ignored. Copy or commit that file with the outputs.
- **The same without that file, as release 0.1 wrote them**: by its structure. An added column or an appended
  note counts as an edit; a changed value or sentence cannot be detected.
- **A saved detector**: by the checksum in its header.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from pydantic import TypeAdapter

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import check_writable

# Whether a file that has no recorded checksum is the command's own output. Raising counts as False.
Matcher = Callable[[Path], bool]

# Earlier checksums are kept, so that a version restored by `git checkout` is not treated as an edit.
_MAX_CHECKSUMS_PER_FILE = 8
_CHECKSUMS = TypeAdapter(dict[str, list[str]])


@dataclass(frozen=True)
class OutputFiles:
    """The files that one command writes into one directory.

    Args:
        directory: The output directory. It need not exist.
        matchers: Each file's name, with the test for a file of that name that has no recorded checksum.
            The checksum file is named after the first.
        record_checksums: False where the matchers verify a checksum that the files themselves contain.
    """

    directory: Path
    matchers: Mapping[str, Matcher]
    record_checksums: bool = True

    def check_replaceable(self) -> None:
        """Raise `LatentwatchError` if `replace_files` would be refused. Writes nothing."""
        check_writable(self.directory, "--out")
        checksums = self._read_checksums()
        for name, matcher in self.matchers.items():
            path = self.directory / name
            if conflict := _find_conflict(path, checksums.get(name), matcher):
                raise LatentwatchError(
                    f"{path} {conflict}, so it is not replaced. Move or delete it, or give another --out."
                )

    @contextmanager
    def replace_files(self) -> Iterator[Path]:
        """Yield an empty staging directory, whose files then replace the outputs, all or none.

        An output that the block does not write is deleted, so the set never mixes two invocations.
        """
        self.check_replaceable()
        prefix = f".{next(iter(self.matchers))}.staging-"
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            for abandoned in self.directory.glob(f"{escape(prefix)}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=prefix, dir=self.directory) as temporary:
                staging, backup = Path(temporary, "new"), Path(temporary, "old")
                staging.mkdir()
                backup.mkdir()
                yield staging
                self.check_replaceable()  # again, since rendering can take minutes
                self._commit_files(staging, backup)
        except (OSError, LatentwatchError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            if not isinstance(cause, OSError):
                raise
            raise LatentwatchError(
                f"Cannot write to {self.directory}: {cause.strerror or cause}. No output file was replaced. "
                "Fix that and run the same command again."
            ) from cause

    @property
    def _checksum_name(self) -> str:
        return f".{next(iter(self.matchers))}.checksums"

    def _read_checksums(self) -> dict[str, list[str]]:
        try:
            return _CHECKSUMS.validate_json((self.directory / self._checksum_name).read_bytes())
        except FileNotFoundError, ValueError:
            return {}

    def _commit_files(self, staging: Path, backup: Path) -> None:
        names = list(self.matchers)
        undeclared = {path.name for path in staging.iterdir()} - set(names)
        assert not undeclared, f"{undeclared} must be listed in `matchers`"
        if self.record_checksums:
            checksums = self._read_checksums()
            for name in names:
                versions = [path for path in (staging / name, self.directory / name) if path.exists()]
                history = dict.fromkeys([*map(_compute_checksum, versions), *checksums.get(name, ())])
                checksums[name] = list(history)[:_MAX_CHECKSUMS_PER_FILE]
            (staging / self._checksum_name).write_text(json.dumps(checksums, indent=1) + "\n")
            # It is moved first and lists both versions, so a rerun succeeds after a kill at any point.
            names.insert(0, self._checksum_name)
        for path in staging.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())  # network file systems report a full disk only here
        with ExitStack() as rollback:
            for name in names:
                target = self.directory / name
                if target.exists():
                    target.replace(backup / name)
                    rollback.callback((backup / name).replace, target)
                if (staging / name).exists():
                    (staging / name).replace(target)
                    rollback.callback(target.unlink)
            rollback.pop_all()


def match_json(*keys: str) -> Matcher:
    """Match a JSON object that has a `format` and all of `keys`."""
    return lambda path: json.loads(path.read_bytes()).keys() >= {"format", *keys}


def match_page(title: str) -> Matcher:
    """Match an HTML page that `reports.page.render_page` rendered with this `title`."""
    markers = (f"<title>{title}</title>", '<p class="brand">latentwatch</p>')

    def is_page(path: Path) -> bool:
        page = path.read_text("utf-8")
        return (
            page.startswith("<!doctype html>")
            and page.rstrip().endswith("</script>\n</body>\n</html>")
            and all(marker in page for marker in markers)
        )

    return is_page


def _find_conflict(path: Path, checksums: list[str] | None, matcher: Matcher) -> str | None:
    """Return why `path` must not be replaced, or None if it may be."""
    if not os.path.lexists(path):
        return None
    if path.is_symlink() or not path.is_file():
        return "is not a regular file"
    if not path.stat().st_size:  # as `mktemp` leaves it
        return None
    if checksums:
        return None if _compute_checksum(path) in checksums else "was edited after this command wrote it"
    with suppress(Exception):  # a foreign file can fail a parser in any way
        if matcher(path):
            return None
    return "exists and was not written by this command, or was edited since"


def _compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file with LF line endings, since git converts them on checkout."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for line in file:
            digest.update(line.replace(b"\r\n", b"\n"))
    return digest.hexdigest()
