"""Rules of the code's structure that import-linter and mypy cannot state."""

import ast
from dataclasses import fields
from pathlib import Path

import grimp

import airflow_ddl_provider
from airflow_ddl_provider.ledger.table_record import TableRecord

PACKAGE = Path(airflow_ddl_provider.__file__).parent


def assigns_a_record_field(path):
    """Returns the lines that assign to an attribute named like a field of a record, other than on `self`."""
    names = {field.name for field in fields(TableRecord)}
    return [
        f"{path.name}:{node.lineno}"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and node.attr in names
        and ast.unparse(node.value) != "self"
    ]


def test_only_a_record_assigns_to_its_fields():
    # Sources, targets and the layers below them cannot import the ledger.
    below = {"sources", "targets", "archive", "drivers", "rows", "model"}
    paths = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in below]
    assert PACKAGE / "engine" / "cycle.py" in paths
    assert [line for path in paths for line in assigns_a_record_field(path)] == []


def test_an_assignment_to_a_record_would_be_found(tmp_path):
    (path := tmp_path / "bad.py").write_text("planned.record.stamp, other = None, 1\nrecord.cause += 'x'\n")
    assert sorted(assigns_a_record_field(path)) == ["bad.py:1", "bad.py:2"]


def test_no_files_import_each_other():
    graph = grimp.build_graph(PACKAGE.name, cache_dir=None)
    imports = [(module, other) for module in graph.modules for other in graph.find_modules_directly_imported_by(module)]
    assert len(imports) > len(graph.modules)
    assert [(module, other) for module, other in imports if graph.chain_exists(other, module)] == []
