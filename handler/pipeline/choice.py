"""Choosing the stages, once for each model."""

import numpy as np

from .stages import sounds, stock_toolkit
from .stages.encode import Writer
from .fault import Judge
from .hooks.toolkit import HookStages
from .hooks.huggingface import WholeObject
from .stages.pictures import Pictures
from .outputs.presenting import Presenter
from .stages.conform import Reader
from .outputs.selecting import Selector
from .stages.setup import Setup
from .stages.base import Call, Place, Run, Stage


class Stages:
    """One method for each place, in the order that they run. Each gives our stage, or the hook for it."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._model, self._hooks = setup, setup.model, setup.hooks
        self._reader, self._writer = Reader(setup), Writer(setup)
        self.selector = Selector(setup)
        self._user = HookStages(setup, self._writer)
        self._whole = WholeObject(setup, self._reader) if WholeObject.suits(setup) else None
        self._pictures = None if setup.settings.image is None else Pictures(setup.settings.image, setup)
        # A model or a format from the folder is user code too, but takes a turn only if it imports late.
        self._model_imports = setup.scope.may_import_late
        self._format_imports = self._model_imports and setup.formats.has_user_formats

        decoding = self._decode()
        # Setting the kept columns aside ends the decoding, whether that is ours or a hook's.
        selecting = [last.followed_by(self.selector.prepare) for last in decoding[-1:]]
        preparing = [*selecting, *([] if self._hooks.reads else [*self._transform(), *self._conform()])]
        self.reading = [*self._negotiate(), *decoding, *preparing, *self._ask_for_pieces()]
        """From the request to the model's input."""
        predict = self._predict()
        self.judge = Judge(self.reading, predict, in_hook=self._hooks.predicts)
        judged = self._pictures.around_predict(self.judge.predict) if self._pictures else self.judge.predict
        self.predict = predict.followed_by(judged)
        self._table = self._present_table()
        presenting = [*self._present(), self._table]
        self.writing = [*presenting, *self._postprocess(), *self._encode()]
        """From the prediction to the response."""
        self.each_sample = self._around_sample([*preparing, self.predict, *presenting, self._collect()])

    def __str__(self) -> str:
        writing = [each for each in self.writing if each is not self._table or self.selector.default]
        return ", ".join(dict.fromkeys(map(str, [*self.reading, self.predict, *writing])))

    def _negotiate(self) -> list[Stage]:
        # A hook that writes the reply has formats of its own, so Accept is left to it.
        first = self._reader.check_size if self._hooks.writes else self._reader.negotiate
        return [self._ours("negotiate", first), self._ours("negotiate", self.selector.select)]

    def _decode(self) -> list[Stage]:
        if self._hooks.preprocess:
            return [self._hook("decode", "preprocess", self._user.preprocess)]
        if self._hooks.input_fn:
            return [self._hook("decode", "input_fn", self._user.input_fn)]
        if self._hooks.reads:
            return []
        reader = self._whole or self._reader
        return [
            self._ours("decode", reader.decode, self._format_imports),
            self._ours("unwrap", reader.unwrap),
        ]

    def _transform(self) -> list[Stage]:
        if self._pictures:
            return [self._ours("transform", self._pictures.transform)]
        if (transform := self._model.transform or sounds.transform_for(self._setup)) is None:
            return []
        return [self._ours("transform", lambda given, _: transform(given), self._model_imports)]

    def _conform(self) -> list[Stage]:
        if self._pictures:
            return [self._ours("conform", self._pictures.around_conform(self._reader.conform))]
        flattens = self._setup.settings.stock_toolkit and self._setup.is_undeclared
        runs: list[Run] = (
            [stock_toolkit.flatten_csv, self._reader.conform] if flattens else [self._reader.conform]
        )
        return [self._ours("conform", run) for run in runs]

    def _ask_for_pieces(self) -> list[Stage]:
        return [self._ours("conform", self._writer.streamer.ask_model)] if self._setup.model_streams else []

    def _predict(self) -> Stage:
        hooks, user = self._hooks, self._user
        if hooks.handle:
            return Stage("predict", "handle", user.handle)
        if hooks.transform_fn:
            return Stage("predict", "transform_fn", user.transform_fn)
        if hooks.explain:
            return self._hook("predict", "explain_handle", user.explain)
        if hooks.inference:
            return self._hook("predict", "inference", user.inference)
        if hooks.predict_fn:
            run = self._whole.around(user.predict_fn) if self._whole else user.predict_fn
            return self._hook("predict", "predict_fn", run)
        return self._ours("predict", lambda given, _: self._model.predict(given), self._model_imports)

    def _present(self) -> list[Stage]:
        if self._hooks.predicts or (present := self._model.present) is None:
            return []

        def run(prediction: object, call: Call) -> object:
            # Samples have no one input, and have been presented one by one. Outputs have their own names.
            return (
                present(prediction)
                if call.input and not (call.selection and call.selection.wanted)
                else prediction
            )

        return [self._ours("present", run, self._model_imports)]

    def _present_table(self) -> Stage:
        # It may read a hook's generator.
        run = self._turn(Presenter(self.selector.source).present, self._hooks.predicts or self._model_imports)
        return self._ours("present", lambda it, call: run(it, call) if call.selection else it)

    def _postprocess(self) -> list[Stage]:
        return (
            [self._hook("present", "postprocess", self._user.postprocess)] if self._hooks.postprocess else []
        )

    def _collect(self) -> Stage:
        """A generator's code runs when it is read, so reading a prediction counts as part of making it."""
        is_users = self._hooks.predicts or self._model_imports
        return self.predict.followed_by(self._turn(self._writer.collect, is_users))

    def _encode(self) -> list[Stage]:
        hooks, writer = self._hooks, self._writer
        if hooks.output_fn:
            stage = Stage("encode", "output_fn", self._user.output_fn)
            return [stage.followed_by(_lone_result), stage] if self._model.wants == "files" else [stage]
        if hooks.writes:
            return []
        collect = (
            self._hook("present", "postprocess", writer.collect) if hooks.postprocess else self._collect()
        )
        # These may answer before the prediction is collected.
        early: list[Run] = [writer.streamer.stream_prediction]
        if self._setup.settings.stock_toolkit:
            early.append(stock_toolkit.encode(writer))
        return [
            *(collect.followed_by(run) for run in early),
            collect,
            self._ours("wrap", writer.wrap, self._format_imports),
            self._ours("encode", writer.encode, self._format_imports),
        ]

    def _around_sample(self, stages: list[Stage]) -> list[Stage]:
        if self._hooks.pre_inference:
            stages.insert(0, self._hook("transform", "pre_inference", self._user.pre_inference))
        if self._hooks.post_inference:
            stages.append(self._hook("present", "post_inference", self._user.post_inference))
        return stages

    def our_reading(self) -> list[Stage]:
        """For user code that calls our `input_fn`. No hook takes part, and no envelope is opened."""
        return [
            self._ours("negotiate", self._reader.check_size),
            self._ours("decode", self._reader.decode, self._format_imports),
            self._ours("unwrap", self._reader.leave_wrapped),
            *self._transform(),
            *self._conform(),
        ]

    def _ours(self, place: Place, run: Run, takes_turn: bool = False) -> Stage:
        return Stage(place, place, self._turn(run, takes_turn))

    def _hook(self, place: Place, name: str, run: Run) -> Stage:
        return Stage(place, name, self._turn(run, True))

    def _turn(self, run: Run, takes_turn: bool) -> Run:
        return self._setup.scope.in_turn(run) if takes_turn else run


def _lone_result(results: object, call: Call) -> object:
    """A Hugging Face pipeline puts its result for one file in no list, and its hooks expect that."""
    is_one = call.input and call.input.is_flat and not call.selection
    return results[0] if is_one and isinstance(results, (list, np.ndarray)) else results
