"""Finds the routes that a request's path means."""

import re
from collections.abc import Iterable

from starlette.routing import compile_path
from starlette.types import Scope

from ..api.routes import SUB_PATH, Route

ByMethod = dict[str, list[Route]]
"""A method has two routes where two APIs on one address both offer it, each for its own key."""


class Router:
    def __init__(self, routes: Iterable[Route]) -> None:
        paths: dict[str, ByMethod] = {}
        # A path that begins with a model's name comes last, so that it hides no other route.
        for route in sorted(routes, key=lambda route: route.path.startswith("/{")):
            for method in route.methods:
                paths.setdefault(route.path, {}).setdefault(method, []).append(route)
        self._fixed = {path: found for path, found in paths.items() if "{" not in path}
        self._patterns = [(_pattern(path), found) for path, found in paths.items() if "{" in path]

    def find(self, scope: Scope) -> ByMethod:
        """Empty for an unknown path. It puts the path's parameters in the scope."""
        path = scope["path"]
        if (root := scope.get("root_path")) and f"{path}/".startswith(f"{root}/"):
            path = path[len(root) :]
        path = path.rstrip("/") or "/"
        if found := self._fixed.get(path):
            scope["path_params"] = {}
            return found
        for pattern, found in self._patterns:
            if match := pattern.fullmatch(path):
                scope["path_params"] = match.groupdict()
                return found
        return {}


def _pattern(path: str) -> re.Pattern[str]:
    return compile_path(path.replace(SUB_PATH, "{url_path:path}"))[0]
