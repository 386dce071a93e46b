"""Whether a `predict_fn` is sure to fail without a DMatrix, from its source and without running it.

Only what every call does counts. A branch, or a name whose value is not known at load, shows nothing.
"""

import ast
from collections.abc import Sequence
from inspect import getattr_static
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

from ...config.imports import nodes_of
from .dmatrix import is_xgboost

_DATA, _UNKNOWN = object(), object()
_OF_A_DMATRIX = ("get_data", "num_row", "num_col")
_MOST_DEPTH = 5

Scope = dict[str, Any]
"""The value that each name is known to have."""


def needs_dmatrix(predict_fn: object, model: object) -> bool:
    """Whether its input goes as it is to a Booster's `predict`, or is asked for a DMatrix's method."""
    return _in_function(predict_fn, [_DATA, model], {}, 0)


def _in_function(function: object, arguments: list[Any], named: Scope, depth: int) -> bool:
    if isinstance(function, MethodType):
        return _in_function(function.__func__, [function.__self__, *arguments], named, depth)
    if not isinstance(function, FunctionType) or depth > _MOST_DEPTH:
        return False
    code = function.__code__
    if function.__globals__.get("__package__") == "xgboost" and function.__qualname__ == "Booster.predict":
        data = arguments[1] if arguments[1:] else named.get("data")
        return data is _DATA and is_xgboost(arguments[0], "Booster")
    scope = function.__globals__ | dict.fromkeys(
        code.co_varnames + code.co_cellvars + code.co_freevars, _UNKNOWN
    )
    scope |= dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=False)) | named
    file = Path(code.co_filename)
    for node in nodes_of(file) if file.is_file() else ():
        if isinstance(node, ast.FunctionDef) and (node.name, node.lineno) == (
            code.co_name,
            code.co_firstlineno,
        ):
            return _in_block(node.body, scope, depth)
    return False


def _in_block(block: Sequence[ast.stmt], scope: Scope, depth: int) -> bool:
    for statement in block:
        match statement:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value) if (
                value
            ):
                if _in_expression(value, scope, depth):
                    return True
                _bind(target, _value(value, scope), scope)
                continue
            case ast.Return() | ast.Expr() | ast.AugAssign():
                found = _in_expression(statement, scope, depth)
            case ast.For(target=target, iter=items, body=body):
                inner = _first_turn(target, items, scope)
                found = inner is not None and _in_block(body, inner, depth)
            case ast.Try(body=body, handlers=handlers, finalbody=last):
                only_raise = all(isinstance(each.body[-1], ast.Raise) for each in handlers)
                is_passed_on = only_raise and not any(map(_may_leave, [*handlers, *last]))
                found = is_passed_on and _in_block(body, dict(scope), depth)
            case _:
                found = False
        if found or _may_leave(statement):
            return found
        _bind(statement, _UNKNOWN, scope)
    return False


def _may_leave(node: ast.AST) -> bool:
    return any(isinstance(each, (ast.Return, ast.Break, ast.Continue)) for each in ast.walk(node))


def _in_expression(node: ast.AST, scope: Scope, depth: int) -> bool:
    match node:
        case ast.ListComp() | ast.DictComp() | ast.GeneratorExp():
            loop, *others = node.generators
            inner = None if others or loop.ifs else _first_turn(loop.target, loop.iter, scope)
            item = node.value if isinstance(node, ast.DictComp) else node.elt
            return inner is not None and _in_expression(item, inner, depth)
        case ast.IfExp() | ast.BoolOp() | ast.Lambda() | ast.SetComp() | ast.NamedExpr():
            _bind(node, _UNKNOWN, scope)
            return False
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if _value(owner, scope) is _DATA:
            return name in _OF_A_DMATRIX
        case ast.Call(func=called, args=args, keywords=keywords) if ast.Starred not in map(type, args):
            arguments = [_value(each, scope) for each in args]
            named = {each.arg: _value(each.value, scope) for each in keywords if each.arg}
            is_given = any(each is _DATA for each in (*arguments, *named.values()))
            if is_given and _in_function(_value(called, scope), arguments, named, depth + 1):
                return True
    return any(_in_expression(child, scope, depth) for child in ast.iter_child_nodes(node))


def _value(node: ast.expr, scope: Scope) -> Any:
    match node:
        case ast.Name(id=name):
            return scope.get(name, _UNKNOWN)
        case ast.Attribute(value=left, attr=name):
            found = getattr_static(owner := _value(left, scope), name, _UNKNOWN)
            is_method = isinstance(found, FunctionType) and found is getattr(type(owner), name, None)
            return MethodType(found, owner) if is_method else found
        case ast.Subscript(value=left, slice=ast.Constant(value=key)):
            held = _value(left, scope)
            held = dict(enumerate(held)) if isinstance(held, (list, tuple)) else held
            return held.get(key, _UNKNOWN) if isinstance(held, dict) else _UNKNOWN
        case ast.Call(func=ast.Attribute(value=left, attr="values" | "items" as name)):
            return list(getattr(held, name)()) if isinstance(held := _value(left, scope), dict) else _UNKNOWN
    return _UNKNOWN


def _first_turn(target: ast.expr, items: ast.expr, scope: Scope) -> Scope | None:
    """The names inside a loop, if it is known to run."""
    if not isinstance(held := _value(items, scope), (list, tuple)) or not held:
        return None
    _bind(target, held[0], inner := dict(scope))
    return inner


def _bind(target: ast.AST, value: Any, scope: Scope) -> None:
    """Whatever else `target` may assign to is no longer known."""
    if isinstance(target, ast.Name):
        scope[target.id] = value
    elif (
        isinstance(target, ast.Tuple) and isinstance(value, (list, tuple)) and len(value) == len(target.elts)
    ):
        for part, item in zip(target.elts, value, strict=True):
            _bind(part, item, scope)
    else:
        names = (each for each in ast.walk(target) if isinstance(each, ast.Name))
        scope |= {each.id: _UNKNOWN for each in names if isinstance(each.ctx, ast.Store)}
