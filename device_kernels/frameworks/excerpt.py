"""The part of an adapter's source that a few lines depend on, so that they run without opconform."""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from importlib import import_module

_STAND_INS = {"Unsupported": "Unsupported = NotImplementedError"}


def excerpt(module: str, lines: str) -> str:
    """The imports, constants and functions of `module` that `lines` use."""
    found = list(dict.fromkeys(_definitions(module, ast.parse(lines), set())))
    imports = [each for each in found if each.startswith(("import ", "from "))]
    imports.sort(key=lambda each: each.split()[1])
    return "\n\n".join(["\n".join(imports), *(each for each in found if each not in imports)])


def _definitions(module: str, user: ast.AST, seen: set[tuple[str, str]]) -> Iterator[str]:
    local = {node.arg for node in ast.walk(user) if isinstance(node, ast.arg)}
    names = [node.id for node in ast.walk(user) if isinstance(node, ast.Name) and node.id not in local]
    for name in dict.fromkeys(names):
        statement = _top_level(module).get(name)
        if statement is None or (module, name) in seen:
            continue
        seen.add((module, name))
        if name in _STAND_INS:
            yield _STAND_INS[name]
        elif isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("opconform."):
            yield from _definitions(str(statement.module), ast.Name(name, ast.Load()), seen)
        else:
            yield from _definitions(module, statement, seen)
            yield ast.unparse(statement)


@cache
def _top_level(module: str) -> dict[str, ast.stmt]:
    statements: dict[str, ast.stmt] = {}
    for node in _Unannotated().visit(ast.parse(inspect.getsource(import_module(module)))).body:
        match node:
            case ast.Import(names):
                statements |= {each.asname or each.name.partition(".")[0]: ast.Import([each]) for each in names}
            case ast.ImportFrom(origin, names):
                statements |= {each.asname or each.name: ast.ImportFrom(origin, [each], 0) for each in names}
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                statements[name] = node
    return statements


class _Unannotated(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.copy_location(ast.Assign([node.target], node.value), node) if node.value else node
