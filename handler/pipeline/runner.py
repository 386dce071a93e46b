"""Taking requests down the stages. It does no I/O: hosts are adapters around it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

from ...serializers.errors import Misfit
from ...serializers.formats.catalog import active
from ...serializers.values import Value
from ..envelopes.cortex import in_sample
from ..errors import blame
from ..messages import Request, Response
from ..models.base import Input
from ..transport import error_fields
from ..usercode.hooks import Hooks
from . import stock
from .choice import choose_stages
from .fault import as_refusal
from .merging import Merger
from .stage import Call, Samples, Setup, Stage


@dataclass
class Pipeline(Setup):
    example: Callable[[], Request] | None = None
    """Makes a request that the model should be able to answer."""
    example_has_passed: bool = False

    def __post_init__(self) -> None:
        hooks = self.hooks
        self.stages = choose_stages(self)
        # User code is called once for each request.
        self.merges = self.settings.merge_batches and not (hooks.reads or hooks.predicts)
        keeps = hooks.output_fn or hooks.postprocess or self.model.present or self.model.keeps_prediction
        self._merger = Merger(self.model, keep_native=bool(keeps))
        together = self._merger.predict
        self._predict_together = self.scope.in_turn(together) if self.scope.may_import_late else together
        self._hook_predicts, self._has_answered = hooks.predicts, False

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        """One response for each request. Never raises."""
        calls = [Call(request) for request in requests]
        token = active.set(self.formats)
        try:
            return self._merged(calls) if self.merges and len(calls) > 1 else list(map(self._alone, calls))
        finally:
            active.reset(token)

    def with_hooks(self, hooks: Hooks) -> "Pipeline":
        return replace(self, hooks=hooks)

    def decode_for_hook(self, request: Request) -> tuple[Any, Input]:
        """What `predict_fn` would get, and the input that it was made of. Envelopes are not opened."""
        call = Call(request)
        try:
            given = _run(self.stages.reading_for_hook, request, call)
            return self.for_hook(given), given
        except Misfit as misfit:
            raise call.locate(misfit) from None

    def encode_for_hook(self, prediction: object, request: Request, given: Input | None) -> Response:
        def write(prediction: object, call: Call) -> Any:
            call.offers = self.formats.offers(request.headers.get("accept", ""), self.reply_type)
            return self._write(prediction, call)

        response: Response = _timed("encode", write, prediction, Call(request, input=given))
        return response

    def _alone(self, call: Call) -> Response:
        given = _timed("decode", self._read, call.request, call)
        return self._finish(_timed("predict", self._predict, given, call), call)

    def _merged(self, calls: list[Call]) -> list[Response]:
        results = [_timed("decode", self._read, call.request, call) for call in calls]
        for group in self._merger.compatible([call.input for call in calls]):
            start = perf_counter()
            predictions = self._predict_together(list(group.values())) if len(group) > 1 else []
            seconds = perf_counter() - start
            for share, index in enumerate(group):
                call = calls[index]
                call.seconds["predict"] = seconds
                # With no merged pass to share, they go one by one, which also finds a guilty one.
                result = (
                    predictions[share]
                    if predictions
                    else _timed("predict", self._predict, results[index], call)
                )
                results[index] = self._finish(result, call)
        return results

    def _finish(self, prediction: object, call: Call) -> Response:
        response: Response = _timed("encode", self._write, prediction, call)
        if self.settings.stock_toolkit:
            response = stock.as_server_error(response)
        response.seconds = call.seconds
        return response

    def _read(self, request: Request, call: Call) -> Any:
        result = _run(self.stages.opening, request, call)
        if isinstance(result, Input):
            result = call.input = _run(self.stages.preparing, result, call)
        return result

    def _predict(self, given: Any, call: Call) -> Any:
        if isinstance(given, Samples):
            predictions = [self._predict_sample(*numbered, call).data for numbered in enumerate(given.items)]
            call.input = None
            return predictions
        try:
            prediction = _run(self.stages.predicting, given, call)
        except Exception as error:
            retry = partial(self._passes, given, call)
            in_hook = self._hook_predicts
            refusal = call.input and as_refusal(error, call.input, in_hook, self._example_passes, retry)
            raise refusal or error from None
        self._has_answered = True
        return prediction

    def _predict_sample(self, index: int, sample: Value, call: Call) -> Any:
        stages = self.stages
        try:
            call.input = _run([*stages.before_sample, *stages.preparing], Input(sample, "untyped"), call)
            return _run([*stages.presenting, *stages.after_sample], self._predict(call.input, call), call)
        except Exception as error:
            raise in_sample(index, blame(error, call.stage, call.request.id)) from None

    def _write(self, prediction: object, call: Call) -> Any:
        if call.input is not None:  # samples have no one input, and were presented one by one
            prediction = _run(self.stages.presenting, prediction, call)
        return _run(self.stages.writing, prediction, call)

    def _example_passes(self) -> bool | None:
        """Whether the model answers its example now. None if there is no example, or it is itself wrong."""
        if self.example is None or (self._has_answered and not self.example_has_passed):
            return None
        call = Call(self.example())
        given = _timed("decode", self._read, call.request, call)
        return self._passes(given, call) if isinstance(given, Input) else None

    def _passes(self, given: Input, call: Call) -> bool:
        try:
            _run(self.stages.predicting, given, call)
        except (Exception, SystemExit):
            return False
        return True


def _run(stages: Sequence[Stage], result: Any, call: Call) -> Any:
    for stage in stages:
        call.stage = stage.name
        result = stage.run(result, call)
        if type(result) is Response:
            break
    return result


def _timed(name: str, step: Callable[[Any, Call], Any], result: Any, call: Call) -> Any:
    """The step's result, or the response to its failure. A request that has its response takes no step."""
    if type(result) is Response:
        return result
    start = perf_counter()
    try:
        return step(result, call)
    except BaseException as error:  # SystemExit too: a hook must not end the worker
        return _failure(error, call)
    finally:
        call.seconds[name] = perf_counter() - start


def _failure(error: BaseException, call: Call) -> Response:
    def respond(error: BaseException) -> Response:
        failure = blame(error, call.stage, call.request.id)
        own = call.envelope.error_fields(failure.status) if call.envelope else {}
        return Response.of_error(failure, **(own | error_fields(call.request)))

    try:
        return respond(call.locate(error) if isinstance(error, Misfit) else error)
    except BaseException as second:  # a user's exception may break whatever looks at it
        return respond(RuntimeError(f"{type(error).__name__} could not be reported: {type(second).__name__}"))
