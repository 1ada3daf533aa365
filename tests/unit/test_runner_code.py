"""The code that nodes are sent."""

import ast
from pathlib import Path

from formup import _runner
from formup._transport.runner_code import node_source


def test_nodes_get_every_statement_on_its_own_line_and_no_docstring():
    for path in Path(_runner.__file__).parent.rglob("*.py"):
        written, sent = ast.parse(path.read_text()), ast.parse(node_source(path))
        for node in ast.walk(written):
            is_documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            if is_documented and ast.get_docstring(node):
                node.body[0].value.value = ""
        assert ast.dump(sent) == ast.dump(written), path
        lines = [[getattr(n, "lineno", 0) for n in ast.walk(tree)] for tree in (sent, written)]
        assert lines[0] == lines[1], path
