"""What a script imports for raw requests and responses. It stands under the names of Azure's modules."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from flask import Request, Response

raw_functions: list[object] = []
"""As on Azure, any use of `rawhttp` counts, since another decorator may hide the function."""

AMLRequest = Request


def rawhttp(function: Callable[..., Any]) -> Callable[..., Any]:
    raw_functions.append(function)
    return function


class AMLResponse(Response):
    def __init__(
        self,
        message: Any,
        status_code: int,
        response_headers: Mapping[str, str] | None = None,
        json_str: bool = False,
        run_function_failed: bool = False,
    ) -> None:
        if json_str or message is None:
            body = json.dumps({} if message is None else message)
            super().__init__(body, status_code, mimetype="application/json")
        else:
            super().__init__(message, status_code)
        self.headers["x-ms-run-function-failed"] = str(run_function_failed)
        self.headers.update(response_headers or {})
