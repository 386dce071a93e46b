"""Every case in which a request runs a second time.

User code may have side effects, so it runs once unless `retry_alone` is set. A model that we call ourselves
may run again: to find the request that has failed a batch, to settle a dtype, or to read token ids.
"""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from ...serializers.errors import Misfit, last_line
from .messages import Request, Response
from .stopping import pass_on_ctrl_c

_Request = TypeVar("_Request")
_Result = TypeVar("_Result")

_WANTS_INDICES = re.compile(r"indices|index", re.IGNORECASE)
_NAMES_TOKEN_IDS = re.compile(rb'"input_ids"|input_ids\.npy')


def is_allowed(retry_alone: bool | None, runs_user_code: bool) -> bool:
    """Whether the requests of a batch that has failed, or whose worker has died, go again alone."""
    return not runs_user_code if retry_alone is None else retry_alone


def each_alone(run: Callable[[list[_Request]], list[_Result]], batch: Sequence[_Request]) -> list[_Result]:
    return [run([each])[0] for each in batch]


def by_halves(
    run: Callable[[list[_Request]], list[_Result]], batch: list[_Request], may_halve: bool
) -> list[_Result | None]:
    """The results of a merged batch, with None for each request that must go alone.

    Halving finds the failing request in a few passes, but is right only if rows do not affect each other.
    """
    alone: list[_Result | None] = [None] * len(batch)
    try:
        return [*run(batch)] or alone if len(batch) > 1 else alone
    except BaseException as error:
        pass_on_ctrl_c(error)
    if not may_halve:
        return alone
    middle = len(batch) // 2
    return by_halves(run, batch[:middle], True) + by_halves(run, batch[middle:], True)


def as_token_ids(
    run: Callable[[list[Request]], list[Response]], requests: list[Request], responses: list[Response]
) -> list[Response]:
    """Give the requests that a text model has refused to its bare graph, which reads formats in its own way.

    If both refuse one, the graph's error is the one to report only if the request names its input.
    """
    refused = [place for place, response in enumerate(responses) if 400 <= response.status < 500]
    responses = list(responses)
    for place, second in zip(refused, run([requests[place] for place in refused]), strict=True):
        if second.error is None or _NAMES_TOKEN_IDS.search(requests[place].body):
            responses[place] = second
    return responses


def with_other_dtype(
    run: Callable[[str], _Result],
    refusal: Exception,
    tried: set[str],
    float_type: str,
    is_refusal: Callable[[Exception], bool],
) -> _Result:
    """Call a network once more, after torch has refused the dtypes in `tried`."""
    if _WANTS_INDICES.search(last_line(refusal)) and tried != {"int64"}:
        return run("int64")
    if tried != {float_type}:
        return run(float_type)
    try:
        return run("int64")
    except Exception as error:  # int64 was only a guess, so the first refusal is the one to report
        raise refusal if isinstance(error, Misfit) or is_refusal(error) else error from None
