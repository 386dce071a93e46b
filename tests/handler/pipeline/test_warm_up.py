"""User code runs during a load, where it must not take the load or the worker with it."""

import pytest

from mimeserve import sagemaker
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.config.folder import Folder
from mimeserve.handler.usercode.context import Context
from tests.support.models import JSON, linear, make_folder

COUNTING = """
from mimeserve.handler import Handler

class Counting(Handler):
    calls = 0

    def {stage}(self, data):
        self.calls += 1
        assert self.calls < 20
        return super().{stage}(data)

    def postprocess(self, data):
        return [self.calls]
"""
RAISING = """
def model_fn(_):
    def model(data):
        print("é")
        if data[0] == 0:
            raise {error}("é\\n")
        return 1
    return model
"""


@pytest.mark.parametrize("stage", ["preprocess", "inference"])
def test_a_handler_that_calls_its_base_is_warmed_up_once(serve, stage):
    client = serve(linear(), handler_py=COUNTING.format(stage=stage), example_json="[[1, 2, 3]]")
    assert client.post("[[1, 2, 3]]", JSON).json() == 3


@pytest.mark.parametrize("error", ["ValueError", "SystemExit"])
def test_a_failed_warm_up_is_only_a_warning(serve, caplog, error):
    client = serve(inference=RAISING.format(error=error), example_json="[0]")
    assert "the example failed at warm-up" in caplog.text
    assert client.post("[1]", JSON).json() == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda context: sagemaker.transform_fn(lambda data: data, "[1]", JSON, JSON, context),
        lambda context: sagemaker.input_fn("[1]", JSON, context),
        lambda context: sagemaker.output_fn([1], JSON, context),
    ],
)
def test_a_load_error_in_a_toolkit_hook_is_one_line_of_ascii(tmp_path, call):
    """The toolkit makes it the status phrase, and anything else there kills the worker."""
    folder = make_folder(tmp_path, config={"handler": {"é\nx": 1}})
    with pytest.raises(LoadError, match="is not a setting") as caught:
        call(Context(Folder.at(folder)).for_request({}, "id"))
    assert str(caught.value).isascii()
    assert str(caught.value).isprintable()
