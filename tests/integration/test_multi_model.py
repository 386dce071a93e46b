"""A multi-model endpoint, set up as SageMaker's container sets it up."""

from mimeserve.archives.packaging import stage
from tests.support.models import JSON, check_error, linear, make_folder
from tests.support.servers import Endpoint

ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"
CODE = f"""
import mimeserve, own

class Own(mimeserve.Serializer):
    media_type = "text/x-" + own.NAME
    def decode(self, body, options):
        return [[float(body), 0, 0]]

mimeserve.registry.register(Own())

def predict_fn(data, model, context):
    sent = context.get_request_header(0, "{ATTRIBUTES}")
    context.set_response_header(0, "{ATTRIBUTES}", own.NAME + ":" + sent)
    return model(data)
"""


def test_two_models_do_not_affect_each_other(multi_model, tmp_path):
    for name, nonfinite in [("a", "null"), ("b", "literal")]:
        config = {"handler": {"nonfinite": nonfinite}}
        source = make_folder(
            tmp_path / f"{name}-source", linear(), CODE, config, code__own_py=f"NAME = {name!r}"
        )
        stage(source, tmp_path / name, name=name)
        multi_model.register(name, tmp_path / name)

    def post(name, body, content_type):
        return Endpoint(f"{multi_model.url}/models/{name}/invoke").post(
            body, content_type, JSON, {ATTRIBUTES: "id=7"}
        )

    first, second = post("a", "nan", "text/x-a"), post("b", "nan", "text/x-b")
    assert (first.body, first.headers[ATTRIBUTES]) == (b"[[null,null]]", "a:id=7")
    assert (second.body, second.headers[ATTRIBUTES]) == (b"[[NaN,NaN]]", "b:id=7")
    check_error(post("b", "1", "text/x-a"), 415, "media.unsupported", "text/x-b")
    multi_model.unregister("a")
    assert post("a", "1", "text/x-a").status == 404
    assert post("b", "2", "text/x-b").json() == [[2, 2]]
    multi_model.unregister("b")
