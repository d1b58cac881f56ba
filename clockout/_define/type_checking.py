"""Names that a module binds only under `if TYPE_CHECKING`. Only the statements for a name that is needed are run."""

import ast
import functools
import linecache
from collections.abc import Iterator
from typing import Any


class Unavailable(Exception):
    """A name that type checkers know has no value here."""


def value_of(name: str, module: dict[str, Any], needed_for: tuple[str, ...] = ()) -> Any:
    """`module` is a module's globals, which stay as they are. Raises `NameError` if it has no such statement."""
    file = module.get("__file__") or "<unknown>"
    statements = [it for bound, it in _bindings("".join(linecache.getlines(file, module))) if bound == name]
    if not statements or name in needed_for:
        raise NameError(f"name {name!r} is not defined", name=name)
    namespace = {key: value for key, value in module.items() if key != name}
    troubles = [_run(it, file, namespace, (*needed_for, name)) for it in statements]
    if name not in namespace:
        raise Unavailable(f"{name} is only there under TYPE_CHECKING, and here it gives {troubles[0]}")
    return namespace[name]


def _run(statement: ast.stmt, file: str, namespace: dict[str, Any], needed_for: tuple[str, ...]) -> str | None:
    """Returns what went wrong."""
    try:
        while True:
            try:
                exec(compile(ast.Module([statement], []), file, "exec"), namespace)
                return None
            except NameError as error:
                if not error.name or error.name in namespace:
                    raise
                namespace[error.name] = value_of(error.name, namespace, needed_for)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


@functools.lru_cache(maxsize=8)
def _bindings(source: str) -> list[tuple[str, ast.stmt]]:
    try:
        nodes = ast.walk(ast.parse(source if "TYPE_CHECKING" in source else ""))
    except SyntaxError:  # The file has changed since it was imported.
        return []
    blocks = [it for it in nodes if isinstance(it, ast.If) and ast.unparse(it.test).endswith("TYPE_CHECKING")]
    blocks = [it for it in blocks if isinstance(it.test, ast.Name | ast.Attribute)]
    return [binding for block in blocks for statement in block.body for binding in _bound_by(statement)]


def _bound_by(statement: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            yield alias.asname or alias.name.partition(".")[0], ast.copy_location(ast.Import([alias]), statement)
    elif isinstance(statement, ast.ImportFrom):
        for alias in statement.names:
            alone = ast.ImportFrom(statement.module, [alias], statement.level)
            yield alias.asname or alias.name, ast.copy_location(alone, statement)
    elif isinstance(statement, ast.ClassDef):
        yield statement.name, statement
    else:  # An alias; or an `if` or a `try` that chooses among imports, and is run whole.
        for node in ast.walk(statement):
            if isinstance(node, ast.alias):
                yield node.asname or node.name.partition(".")[0], statement
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id, statement
