"""The shape of the source, where ruff and import-linter cannot hold it."""

import ast
from collections import Counter
from pathlib import Path

import penrrr

PACKAGE = Path(penrrr.__file__).parent
MOST_LINES = 60


def definitions(kind):
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, kind):
                yield path.relative_to(PACKAGE), node


def body_lines(function):
    """From the first statement after the docstring to the last, with comments and blank lines."""
    body = function.body[1:] if ast.get_docstring(function) else function.body
    return function.end_lineno - body[0].lineno + 1 if body else 0


def test_no_public_class_name_is_used_twice():
    counts = Counter(node.name for _, node in definitions(ast.ClassDef))
    assert counts["Results"] == 1
    assert [name for name, count in counts.items() if count > 1 and name[0] != "_"] == []


def test_every_function_fits_on_a_screen():
    lines = {
        f"{path}:{node.lineno} {node.name}": body_lines(node)
        for path, node in definitions(ast.FunctionDef)
    }
    assert max(lines.values()) > 20
    assert {name: count for name, count in lines.items() if count > MOST_LINES} == {}
