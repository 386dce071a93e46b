"""What a load has decided, for hosts, commands and documents."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from ..serializers.base import Options
from ..serializers.registries import Registry
from ..serializers.values import Value
from .common import retries
from .common.messages import Part
from .config.folder import Folder
from .config.settings import Settings
from .media.huggingface.base import Medium
from .models.estimators.estimator import Estimator, estimator_in
from .models.huggingface.sentences import Embedder
from .models.plans.estimator import PlannedEstimator
from .pipeline.examples import make_up_example, medium_of
from .pipeline.outputs.keeping import Keeper
from .pipeline.runner import Pipeline
from .pipeline.stages.base import Selection
from .signatures import Signature
from .usercode.hooks import Hooks
from .usercode.plugins import Plugins


@dataclass(frozen=True)
class Info:
    folder: Folder
    settings: Settings
    formats: Registry
    loader: str
    stages: str
    device: str = "cpu"
    way: str = ""
    """How a fitted pipeline predicts, and what prevents the fast way."""
    model: object = None
    """The object that hooks get."""

    # The user's code.
    hooks: Hooks = Hooks()  # noqa: RUF009  # it is frozen
    hook_input: str = ""
    """What a hook that predicts is given, and why."""
    plugins: Plugins | None = None
    has_own_handle: bool = False
    is_stock: bool = False
    """The handler was written for TorchServe, so TorchServe's defaults apply."""

    # What it takes.
    signature: Signature | None = None
    decoder_options: Options = Options()  # noqa: RUF009
    medium: Medium = ""
    estimator: Estimator | None = None
    """The adapter of a fitted estimator, which knows what its steps have recorded."""
    example: Part | None = None
    make_up_example: Callable[[], Part | None] = lambda: None

    # What it gives.
    example_prediction: Value | None = None
    outputs: tuple[str, ...] = ()
    """The names of the outputs that a request may ask for."""
    selection: Selection | None = None
    """The columns that the settings ask for."""
    keeper: Keeper | None = None
    """Copies the request's columns into the reply. None if this model does not allow that."""
    gives_embeddings: bool = False

    # How a server may call it.
    takes_batches: bool = False
    may_retry: bool = False


def info_of(pipeline: Pipeline, has_own_handle: bool = False) -> Info:
    model, hooks, selector = pipeline.model, pipeline.hooks, pipeline.selector
    estimator = estimator_in(model)
    runs_user_code = has_own_handle or hooks.run_for_requests
    return Info(
        pipeline.folder,
        pipeline.settings,
        pipeline.formats,
        loader=model.loader,
        stages=str(pipeline.stages),
        device=str(model.device or "cpu"),
        way=estimator.way if isinstance(estimator, PlannedEstimator) else "",
        model=model.native,
        hooks=hooks,
        hook_input=str(pipeline.hook_input) if hooks.predicts and not hooks.reads else "",
        plugins=pipeline.plugins,
        has_own_handle=has_own_handle,
        signature=pipeline.signature,
        decoder_options=pipeline.decoder_options,
        medium=medium_of(pipeline),
        estimator=estimator,
        example=pipeline.example,
        make_up_example=cache(partial(make_up_example, pipeline)),
        example_prediction=pipeline.example_prediction,
        outputs=tuple(selector.outputs),
        selection=selector.default,
        keeper=selector.keeper if selector.can_keep else None,
        gives_embeddings=isinstance(model, Embedder)
        and not (has_own_handle or hooks.reads or hooks.shapes_reply),
        takes_batches=pipeline.merges,
        may_retry=retries.is_allowed(pipeline.settings.retry_alone, runs_user_code),
    )
