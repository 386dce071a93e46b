import pytest
import yaml

from mimeserve.handler.common.errors import LoadError
from mimeserve.signature.config_file import with_columns

COLUMNS = {
    "no": "str",
    "a: b": {"dtype": "str", "missing": ["", "NA", "null", "1"]},
    "7": None,
    "größe": "bool",
}
INPUT = {"input": {"columns": COLUMNS}}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# kept",
        "batchSize: 4  # kept\n# kept\n",
        "handler:\nbatchSize: 4 # kept",
        "handler:  # kept\n    keep: [id]  # kept\n\n# kept\nbatchSize: 4\n",
        "handler:\n  input:\n    tensor:\n      shape:\n      - 4\n  # kept\n  top_k: 2\n",
        "handler:\n  input: {columns: {a: str}}  # kept\n  task: |\n    text\nown: 1\n",
        "handler:\n  task: |\n    text\nown: 1\n",
        "handler: {output: [label]}  # kept\n",
        '{"handler": {"input": null, "keep": ["id"]}}',
        "{}",
    ],
)
def test_the_rest_of_the_file_is_kept(text):
    before, changed = yaml.safe_load(text) or {}, with_columns(text, COLUMNS)
    assert yaml.safe_load(changed) == before | {"handler": (before.get("handler") or {}) | INPUT}
    assert changed.count("# kept") == text.count("# kept")
    assert with_columns(changed, COLUMNS) == changed


def test_a_change_that_would_break_the_rest_is_refused():
    with pytest.raises(LoadError, match="Put this under handler"):
        with_columns("handler:\n  input: &own {tensor: int}\nmine: *own\n", COLUMNS)
