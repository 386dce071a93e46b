"""SageMaker's scikit-learn images call hooks from a Flask view, where any exception is a 500."""

import sys
from typing import Any

from ...common.messages import Response


def is_serving() -> bool:
    flask = sys.modules.get("flask")
    return "sagemaker_containers" in sys.modules and flask is not None and bool(flask.has_request_context())


def headers(content_type: str, accept: str) -> dict[str, str]:
    """The request's own headers, with the two that the hook was given."""
    sent = {name.lower(): value for name, value in sys.modules["flask"].request.headers.items()}
    # The image fills in a default, which would hide the artifact's own format.
    is_default = sent.get("accept", "") in ("", "*/*") and accept == "application/json"
    return sent | {"content-type": content_type, "accept": "" if is_default else accept}


def to_reply(response: Response) -> Any:
    return sys.modules["flask"].Response(
        response.body, response.status, response.headers, content_type=response.content_type
    )


def replace_failure(response: Response) -> None:
    """For `input_fn`, which can only raise: send this in place of the 500."""
    sys.modules["flask"].after_this_request(lambda _: to_reply(response))
