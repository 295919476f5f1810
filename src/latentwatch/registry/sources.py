"""Identifies the version of a plugin's code and of the data files that it reads, without executing it."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.io.versions import compute_content_hash

_READ_FUNCTION = re.compile(r"open|(read|load)\w*")
_WRITE_FUNCTION = re.compile(r"(write|save|to_)\w*")
_WRITE_MODE = re.compile(r"[wax][bt+]*|r[bt]?\+[bt]?")
_BLOCK_COUNT, _BLOCK_BYTES = 1024, 2**16

_plugin_directories: set[Path] = set()  # those that `prepare_imports` added to `sys.path`


def compute_source_hash(path: Path) -> str:
    """Hash the Python file `path`, the project's modules that it imports, and the data files of all these."""
    files = list_source_files(path)
    statements = _list_statements(files)
    return compute_files_hash([*files, *_list_data_files(statements, statements, files)])


def compute_definition_hash(path: Path, names: Collection[str]) -> str:
    """Hash the functions or methods `names` in `list_source_files(path)`, and whatever they refer to.

    Comments, formatting and unrelated definitions do not change the hash.
    """
    files = list_source_files(path)
    statements = _list_statements(files)
    used = _select_dependencies(statements, set(names))
    data_hash = compute_files_hash(_list_data_files(used, statements, files))
    return compute_content_hash(list(map(ast.unparse, used)), data_hash)[:12]


def list_source_files(path: Path) -> list[Path]:
    """Return `path` and the modules of its own package or directory that it imports, directly or not.

    In a directory of installed distributions, the other packages are dependencies and are excluded.
    """
    top_level = path = path.resolve()
    while (top_level.parent / "__init__.py").is_file() and top_level.parent != top_level:
        top_level = top_level.parent
    scope = top_level if any(top_level.parent.glob("*.dist-info")) else top_level.parent
    files, pending = set(), [path]
    while pending:
        if (file := pending.pop()) not in files:
            files.add(file)
            imported = _iterate_imported_files(file, [path.parent, top_level.parent])
            pending += [candidate for candidate in imported if candidate.is_relative_to(scope)]
    return sorted(files)


def prepare_imports(path: Path) -> None:
    """Make the imports of the file at the absolute `path` load the current modules of its own directory.

    Otherwise they would return a module from before an edit, or another plugin's module of the same name.
    """
    if str(path.parent) not in sys.path:
        _plugin_directories.add(path.parent)
        # After the standard library and the dependencies, so that a user's file shadows none of them.
        sys.path.append(str(path.parent))
    other_directories = _plugin_directories - {path.parent}
    sys.path.sort(key=lambda directory: Path(directory) in other_directories)
    files = set(list_source_files(path)) - {path}
    stems = {file.parent.name if file.stem == "__init__" else file.stem for file in files}
    for name in [name for name in sys.modules if name.rpartition(".")[2] in stems]:
        file = Path(getattr(sys.modules[name], "__file__", None) or "").resolve()
        module_paths = (directory.joinpath(*name.split(".")) for directory in other_directories)
        if file in files or any(file in (p.with_suffix(".py"), p / "__init__.py") for p in module_paths):
            del sys.modules[name]
            # Bytecode misses an edit that keeps the file's size and the second of its mtime.
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()
    for file in (file for file in files if file.parent == path.parent and file.stem != "__init__"):
        spec = PathFinder.find_spec(file.stem)
        other = Path(spec.origin).resolve() if spec and spec.origin else file.resolve()
        is_library = file.stem in sys.stdlib_module_names or any(p.endswith("-packages") for p in other.parts)
        if other != file.resolve() and not is_library and not (path.parent / "__init__.py").exists():
            raise LatentwatchError(
                f"{path.name} imports {file.stem}, which is both {file} and {other}. Rename one."
            )


def compute_files_hash(files: Iterable[Path]) -> str:
    """Hash the content of `files`, whatever their line endings."""
    return compute_content_hash([hashlib.sha256(_read_content(file)).hexdigest() for file in files])[:12]


def is_data_file(path: Path) -> bool:
    """Exclude hidden files, which may hold keys, and empty ones, such as those of /proc."""
    return path.is_file() and path.name[0] != "." and path.stat().st_size > 0 and os.access(path, os.R_OK)


def _read_content(file: Path) -> bytes:
    """Return the content or, for a large file such as weights, its size and evenly spaced blocks."""
    if (size := file.stat().st_size) <= _BLOCK_COUNT * _BLOCK_BYTES:
        return file.read_bytes().replace(b"\r\n", b"\n")
    blocks = [str(size).encode()]
    with file.open("rb") as stream:
        for offset in range(0, size, size // _BLOCK_COUNT):
            stream.seek(offset)
            blocks.append(stream.read(_BLOCK_BYTES))
    return b"".join(blocks)


def _parse_file(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError:  # importing the file reports it
        return ast.Module([])


def _iterate_imported_files(file: Path, search_path: list[Path]) -> Iterator[Path]:
    imports: list[tuple[list[Path], str]] = []
    for node in ast.walk(_parse_file(file)):
        if isinstance(node, ast.Import):
            imports += [(search_path, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            directories = list(file.parents[node.level - 1 : node.level]) if node.level else search_path
            imports += [(directories, f"{node.module or ''}.{alias.name}") for alias in node.names]
    for directories, name in imports:
        for module in directories if name.partition(".")[0] != "latentwatch" else ():
            for part in filter(None, name.split(".")):
                module /= part
                yield from filter(Path.is_file, (module / "__init__.py", module.with_suffix(".py")))


def _list_statements(files: Iterable[Path]) -> list[ast.stmt]:
    """Return the top-level statements of `files`, and those in the bodies of their classes."""
    statements: list[ast.stmt] = []
    for statement in (statement for file in files for statement in _parse_file(file).body):
        if isinstance(statement, ast.ImportFrom):  # importing one more name changes no other
            statements += [ast.ImportFrom(statement.module, [a], statement.level) for a in statement.names]
        else:
            statements += [statement, *(statement.body if isinstance(statement, ast.ClassDef) else ())]
    return statements


def _list_identifiers(node: ast.AST) -> set[str]:
    """Return the variables, attributes and imported names in `node`."""
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.alias: "name"}
    return {getattr(child, fields[type(child)]) for child in ast.walk(node) if type(child) in fields}


def _list_bound_names(statement: ast.stmt) -> set[str]:
    """Return the names that `statement` defines or may modify."""
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {alias.asname or alias.name for alias in aliases}
        case ast.Assign(targets=targets):
            return set().union(*map(_list_identifiers, targets))
        case ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            return _list_identifiers(target)
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return set()
    return _list_identifiers(statement)


def _select_dependencies(statements: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    """Return the statements that bind `names`, and transitively those that bind a name which they use."""
    bound_names = list(map(_list_bound_names, statements))
    while True:
        used = [statement for statement, bound in zip(statements, bound_names, strict=True) if bound & names]
        if (referenced := names.union(*map(_list_identifiers, used))) == names:
            return used
        names = referenced


def _list_data_files(readers: list[ast.stmt], statements: list[ast.stmt], files: list[Path]) -> list[Path]:
    """Return the files beside `files` that a call in `readers` reads and no call in `statements` writes.

    A call's path is found from its string literals, and from those of the variables that it uses.
    """
    nodes = {node for statement in statements for node in ast.walk(statement)}
    values: dict[str, list[ast.expr]] = {}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for name in _list_bound_names(node):
                values.setdefault(name, []).append(node.value)
        elif isinstance(node, ast.arguments):
            for parameter, default in zip(reversed(node.args), reversed(node.defaults), strict=False):
                values.setdefault(parameter.arg, []).append(default)
    reader_nodes = {node for statement in readers for node in ast.walk(statement)}
    read_files, written_files = set[Path](), set(files)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        function = getattr(call.func, "attr", getattr(call.func, "id", ""))
        modes = _list_string_literals([*call.args, *call.keywords], {}) if function == "open" else ()
        if _WRITE_FUNCTION.fullmatch(function) or any(map(_WRITE_MODE.fullmatch, modes)):
            # The other arguments are the data to write, which may come from a file that was read.
            is_method = function in ("write_text", "write_bytes", "write", "writelines")
            paths = [call.func] if is_method else [call] if modes else call.args[:1]
            written_files |= _find_files(_list_string_literals(paths, values), files)
        elif _READ_FUNCTION.fullmatch(function) and call in reader_nodes:
            read_files |= _find_files(_list_string_literals([call], values), files)
    return sorted(read_files - written_files)


def _list_string_literals(nodes: Iterable[ast.AST], values: dict[str, list[ast.expr]]) -> set[str]:
    pending, visited = list(nodes), set[ast.AST]()
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            pending += ast.iter_child_nodes(node)
            pending += values.get(getattr(node, "id", getattr(node, "attr", "")), ())
    return {node.value for node in visited if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _find_files(literals: set[str], source_files: list[Path]) -> set[Path]:
    """Return the files that `literals` name in the sources' directories, or in a subdirectory they name."""
    names = {literal for literal in literals if re.fullmatch(r"[^\n\0]{1,200}", literal)}
    directories = {file.parent for file in source_files}
    directories |= {path for d in directories for name in names if (path := d / name).is_dir()}
    return {path.resolve() for d in directories for name in names if is_data_file(path := d / name)}
