"""Tells from the source whether a value that Python reads out of a tensor can only raise an error or be logged."""

import ast
import functools
import linecache
from collections.abc import Iterator

from .problems import calling_frames, is_user_code

_REPORTS = {"print", "warn", "warning", "warning_once", "info", "debug", "error", "critical", "add_scalar"}
_REPORTS |= {"log", "log_dict", "_assert", "_check", "set_postfix", "set_description"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def only_checked_or_logged() -> bool:
    """Whether the running code, or one of its callers, is working out an assertion or a message."""
    frames = [("".join(linecache.getlines(frame.f_code.co_filename)), frame) for frame in calling_frames()]
    for depth, (source, frame) in enumerate(frames):
        if _line_is_harmless(source, frame.f_lineno, frame.f_code.co_name == "<lambda>", depth == 0):
            return not any(_is_caught(text, caller.f_lineno) for text, caller in frames if is_user_code(caller))
        if _stores(source, frame.f_lineno):
            return False
    return False


@functools.lru_cache(maxsize=256)
def _is_caught(source: str, line: int) -> bool:
    """Whether the code would go on after an error on this line, which makes an assertion a branch."""
    blocks = (node for node in ast.walk(_parsed(source)) if isinstance(node, ast.Try))
    around = (block for block in blocks if any(line in _lines(statement) for statement in block.body))
    return any(not _raises(handler.body) for block in around for handler in block.handlers)


@functools.lru_cache(maxsize=256)
def _stores(source: str, line: int) -> bool:
    """Whether the function around this line sets an attribute or a global, so that more than its result matters."""
    function = _function_at(source, line)
    return function is not None and any(
        isinstance(node, ast.Global | ast.Nonlocal)
        or (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        for node in ast.walk(function)
    )


def _function_at(source: str, line: int) -> ast.AST | None:
    functions = [node for node in ast.walk(_parsed(source)) if isinstance(node, _FUNCTIONS) and line in _lines(node)]
    return max(functions, key=lambda node: node.lineno) if functions else None


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.parse("")


@functools.lru_cache(maxsize=256)
def _line_is_harmless(source: str, line: int, in_lambda: bool, innermost: bool) -> bool:
    function = _function_at(source, line)
    if function is None or in_lambda:  # The statement around a lambda does not say what becomes of its result.
        return False
    here = [s for s in _statements(function) if any(line in _lines(part) for part in _own_expressions(s))]
    # A callee may have effects of its own, so only the line that reads the value is followed through a variable.
    return bool(here) and all(_is_harmless(s, function if innermost else None, frozenset()) for s in here)


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _statements(function: ast.AST) -> Iterator[ast.stmt]:
    return (node for node in ast.walk(function) if isinstance(node, ast.stmt) and node is not function)


def _own_expressions(node: ast.AST) -> Iterator[ast.expr]:
    """Those of a statement, without those of the statements in it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        elif not isinstance(child, ast.stmt):
            yield from _own_expressions(child)


def _is_report(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return isinstance(statement, ast.Pass | ast.Assert | ast.Raise)
    callee = statement.value.func
    return getattr(callee, "attr", getattr(callee, "id", "")) in _REPORTS


def _raises(block: list[ast.stmt]) -> bool:
    leaves = (ast.Return, ast.Break, ast.Continue)
    escapes = any(isinstance(node, leaves) for statement in block for node in ast.walk(statement))
    return bool(block) and isinstance(block[-1], ast.Raise) and not escapes


def _is_harmless(statement: ast.stmt, function: ast.AST | None, followed: frozenset[str]) -> bool:
    if any(isinstance(node, ast.NamedExpr) for part in _own_expressions(statement) for node in ast.walk(part)):
        return False
    if isinstance(statement, ast.If):
        branches = (statement.body, statement.orelse)
        return any(map(_raises, branches)) or all(_has_no_effect(s, function, followed) for b in branches for s in b)
    if isinstance(statement, ast.Assign) and function is not None:
        targets = [node for target in statement.targets for node in ast.walk(target) if isinstance(node, ast.expr)]
        if not all(isinstance(target, ast.Name | ast.Tuple) for target in targets):
            return False
        names = {target.id for target in targets if isinstance(target, ast.Name)} - followed
        return all(_is_harmless(user, function, followed | names) for user in _users(function, names, statement))
    return _is_report(statement)


def _has_no_effect(statement: ast.stmt, function: ast.AST | None, followed: frozenset[str]) -> bool:
    """Stricter than harmless: it does not matter whether the statement runs at all."""
    if isinstance(statement, ast.If):
        blocks = [block for block in (statement.body, statement.orelse) if not _raises(block)]
        return all(_has_no_effect(inner, function, followed) for block in blocks for inner in block)
    return _is_harmless(statement, function, followed)


def _users(function: ast.AST, names: set[str], assignment: ast.stmt) -> Iterator[ast.stmt]:
    for statement in _statements(function):
        used = {
            node.id for part in _own_expressions(statement) for node in ast.walk(part) if isinstance(node, ast.Name)
        }
        declared = set(statement.names) if isinstance(statement, ast.Global | ast.Nonlocal) else set()
        if statement is not assignment and names & (used | declared):
            yield statement
