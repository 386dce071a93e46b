"""Taking requests down the stages. It does no I/O: hosts are adapters around it."""

from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from ...serializers.errors import Misfit
from ...serializers.formats.catalog import active
from ..envelopes.cortex import in_sample
from ..errors import blame
from ..messages import Request, Response
from ..models.base import Input
from ..transport import error_fields
from ..usercode.hooks import Hooks
from . import stock_toolkit
from .choice import Stages
from .merging import Merger
from .outputs.selecting import Selector
from .stages.base import Call, Run, Samples, run_stages
from .stages.setup import Setup


@dataclass
class Pipeline(Setup):
    """A setup with its stages, ready to answer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.selector = Selector(self)
        self.stages = Stages(self, self.selector)
        # User code is called once for each request.
        self.merges = self.settings.merge_batches and not (self.hooks.reads or self.hooks.predicts)
        self._merger = Merger(self)

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        """One response for each request. Never raises."""
        calls = [Call(request, self) for request in requests]
        token = active.set(self.formats)
        try:
            return self._merged(calls) if self.merges and len(calls) > 1 else list(map(self._alone, calls))
        finally:
            active.reset(token)

    def _alone(self, call: Call) -> Response:
        given = self._step("decode", self._read, call.request, call)
        prediction = self._step("predict", self._predict, given, call)
        return self._finish(prediction, call)

    def _merged(self, calls: list[Call]) -> list[Response]:
        results = [self._step("decode", self._read, call.request, call) for call in calls]
        for group in self._merger.compatible([call.input for call in calls]):
            start = perf_counter()
            shares = self._merger.predict(list(group.values()))
            seconds = perf_counter() - start
            for index, share in zip(group, shares, strict=True):
                call = calls[index]
                if share is not None:
                    prediction, call.seconds["predict"] = share, seconds
                else:  # one by one, which also finds a guilty one
                    prediction = self._step("predict", self._predict, results[index], call)
                results[index] = self._finish(prediction, call)
        return results

    def _read(self, request: Request, call: Call) -> object:
        given = run_stages(self.stages.reading, request, call)
        call.input = given if isinstance(given, Input) else None
        return given

    def _predict(self, given: object, call: Call) -> object:
        if not isinstance(given, Samples):
            call.stage = self.stages.predict.name
            return self.stages.predict.run(given, call)
        predictions = []
        for index, sample in enumerate(given.items):
            try:
                predictions.append(run_stages(self.stages.each_sample, Input(sample, "untyped"), call).data)
            except Exception as error:
                raise in_sample(index, blame(error, call.stage, call.request.shown_id)) from None
        call.input = None
        return predictions

    def _write(self, prediction: object, call: Call) -> object:
        return run_stages(self.stages.writing, prediction, call)

    def _finish(self, prediction: object, call: Call) -> Response:
        response: Response = self._step("encode", self._write, prediction, call)
        response.seconds = call.seconds
        return response

    def _step(self, name: str, step: Run, result: object, call: Call) -> Any:
        """The step's result, or the response to its failure. A request with its response takes no step."""
        if type(result) is Response:
            return result
        start = perf_counter()
        try:
            return step(result, call)
        except BaseException as error:  # SystemExit too: a hook must not end the worker
            return _failure(error, call, as_toolkit=self.settings.stock_toolkit)
        finally:
            call.seconds[name] = perf_counter() - start

    def with_hooks(self, hooks: Hooks) -> "Pipeline":
        pipeline = replace(self, hooks=hooks)
        pipeline.stages.judge.example = self.stages.judge.example
        return pipeline

    def decode_for_hook(self, request: Request) -> tuple[object, Input]:
        """What `predict_fn` would get, and the input that it was made of."""
        call = Call(request, self)
        try:
            given = run_stages(self.stages.for_our_input_fn, request, call)
            return self.for_hook(given), given
        except Misfit as misfit:
            raise call.locate(misfit) from None

    def encode_for_hook(self, prediction: object, request: Request, given: Input | None) -> Response:
        call = Call(request, self, input=given)
        try:
            call.offers = self.formats.offers(call.accept, self.reply_type)
            if active not in copy_context():  # or else a pipeline is running, and has seen to them
                self.selector.require_none(call)
            response: Response = run_stages(self.stages.writing, prediction, call)
        except BaseException as error:
            return _failure(error, call)
        return response


def _failure(error: BaseException, call: Call, as_toolkit: bool = False) -> Response:
    def respond(error: BaseException) -> Response:
        failure = blame(error, call.stage, call.request.shown_id)
        failure = stock_toolkit.as_server_error(failure) if as_toolkit else failure
        own = call.envelope.error_fields(failure.status) if call.envelope else {}
        return Response.of_error(failure, **(own | error_fields(call.request)))

    try:
        return respond(call.locate(error) if isinstance(error, Misfit) else error)
    except BaseException as second:  # a user's exception may break whatever looks at it
        return respond(RuntimeError(f"{type(error).__name__} could not be reported: {type(second).__name__}"))
