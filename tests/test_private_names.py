"""The private names of other packages that mimeserve uses are there, and each package has an upper bound."""

import asyncio
import configparser
import importlib
from importlib.machinery import PathFinder
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement

from tests.support.artifacts import sst2_folder

ROOT = Path(__file__).parent.parent


def exported_module():
    return torch.export.export(torch.nn.ReLU(), (torch.ones(1),)).module()


def compiled_module():
    return torch.compile(torch.nn.ReLU(), backend="eager")


def column_transformer():
    from sklearn.compose import ColumnTransformer

    return ColumnTransformer([("all", "passthrough", [0])]).fit([[1]])


def imputer():
    from sklearn.impute import SimpleImputer

    return SimpleImputer().fit([[1]])


def histogram_boosting():
    from sklearn.ensemble import HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(max_iter=1, categorical_features=[0]).fit(np.eye(2), [0, 1])


def gradient_boosting():
    from sklearn.ensemble import GradientBoostingClassifier

    return GradientBoostingClassifier(n_estimators=1).fit(np.eye(2), [0, 1])


def histogram_tree():
    return histogram_boosting()._predictors[0][0]


def text_pipeline():
    from transformers import pipeline

    return pipeline("text-classification", sst2_folder())


def http_protocol():
    from uvicorn import Config
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
    from uvicorn.server import ServerState

    async def in_mid_request():
        protocol = HttpToolsProtocol(Config(app, log_config=None), ServerState(), {})
        protocol.data_received(b"POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\n")
        return protocol

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})

    return asyncio.run(in_mid_request())


# The package, a module's name or a function that makes an object, and the names that it must have.
NAMES = [
    ("torch", "torch.utils._pytree", "tree_unflatten"),
    ("torch", "torch", "_C._storage_Use_Count UntypedStorage._cdata"),
    ("torch", torch.nn.ReLU, "_load_from_state_dict _load_state_dict_pre_hooks"),
    ("torch", exported_module, "_in_spec"),
    ("torch", compiled_module, "_orig_mod"),
    ("torchserve", "ts.protocol.otf_message_handler", "_retrieve_buffer _retrieve_request"),
    ("torchserve", "ts.torch_handler.base_handler", "BaseHandler._load_torchscript_model"),
    ("torchserve", "ts.torch_handler.base_handler", "BaseHandler._infer_with_profiler"),
    ("torchserve", "ts.metrics.metric_cache_yaml_impl", "MetricsCacheYamlImpl._add_default_dims"),
    ("uvicorn", http_protocol, "_unset_keepalive_if_required send_400_response parser url headers"),
    ("uvicorn", http_protocol, "on_headers_complete on_body on_message_complete on_response_complete"),
    ("uvicorn", http_protocol, "cycle.body cycle.response_complete"),
    ("scikit-learn", imputer, "_fill_dtype"),
    ("scikit-learn", column_transformer, "_transformer_to_input_indices"),
    ("scikit-learn", histogram_boosting, "_preprocessor _baseline_prediction _loss.link.inverse"),
    ("scikit-learn", histogram_boosting, "_bin_mapper.make_known_categories_bitsets"),
    ("scikit-learn", histogram_tree, "nodes predict"),
    ("scikit-learn", gradient_boosting, "_raw_predict_init _loss.predict_proba"),
    ("scikit-learn", "sklearn.ensemble._gradient_boosting", "predict_stages"),
    ("transformers", "transformers", "Pipeline._sanitize_parameters"),
    ("transformers", text_pipeline, "_preprocess_params _forward_params _postprocess_params"),
    ("transformers", "transformers", "NllbTokenizerFast._build_translation_inputs"),
    ("inference-server", "inference_server._plugin", "manager"),
]


@pytest.mark.parametrize(("package", "owner", "names"), NAMES)
def test_the_names_are_there(package, owner, names):
    attrgetter(*names.split())(importlib.import_module(owner) if isinstance(owner, str) else owner())


@pytest.mark.parametrize("package", sorted({row[0] for row in NAMES}))
def test_the_package_has_the_upper_bound_that_the_docs_give(package):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    requirements = [Requirement(line) for text in lists for line in text.splitlines() if line]
    (bound,) = {
        "".join(str(limit) for limit in each.specifier if limit.operator == "<")
        for each in requirements
        if each.name == package
    }
    assert bound
    assert f"`{package}{bound}`" in (ROOT / "docs/versions.md").read_text()


def test_a_namespace_package_keeps_its_folders_in_a_list(tmp_path):
    """Python's own private name, which tells a model's modules from others."""
    (tmp_path / "space").mkdir()
    folders = PathFinder.find_spec("space", [str(tmp_path)]).submodule_search_locations
    assert folders._path == [str(tmp_path / "space")]
