"""Whether the models can answer, whichever protocol asked."""

from collections.abc import Iterable

from ..serializers.errors import RequestError
from .registry import ModelRegistry
from .workers.messages import ReplyChunk
from .workers.pool import Pool


async def server_problem(registry: ModelRegistry, needs_defaults: bool) -> ReplyChunk | None:
    """A server is healthy while one model can answer. With `needs_defaults`, each default version must."""
    if needs_defaults:
        return await first_problem(map(registry.find, registry.names))
    problems = await _problems(registry.pools)
    return problems[-1] if problems and all(problems) else None


async def first_problem(pools: Iterable[Pool]) -> ReplyChunk | None:
    return next(filter(None, await _problems(pools)), None)


async def check_health(pool: Pool) -> ReplyChunk | None:
    """Raises if the model is not healthy. If a plugin's ping_fn itself fails, returns its error."""
    answer = await pool.ask_plugin("ping")
    if answer is False:
        raise RequestError("ping_fn says that the model is not healthy", 503, type="server.unhealthy")
    return answer if isinstance(answer, ReplyChunk) else None


async def _problems(pools: Iterable[Pool]) -> list[ReplyChunk | None]:
    """Each model's error, or None. One with no workers, or one that is being added, does not count."""
    problems = []
    for pool in [each for each in pools if each.failure or (each.slots and each.load_finished.is_set())]:
        try:
            problems.append(await check_health(pool))
        except RequestError as error:
            problems.append(ReplyChunk.of_error(error))
    return problems
