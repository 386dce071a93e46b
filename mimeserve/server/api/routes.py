"""The routes, which the app serves and the OpenAPI document describes."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ...handler.common.messages import RouteKind


class Route(NamedTuple):
    path: str
    action: str
    """Either "predict", or the method of `InfoRoutes` that answers it."""
    summary: str
    methods: tuple[str, ...] = ("GET", "HEAD")
    kind: "RouteKind" = ""


ENDPOINT = "/endpoints/{model_name}/invocations"
_POST, _UPLOAD = ("POST",), ("POST", "PUT")  # TorchServe's users send files with `curl -T`
_V1, _V1_VERSION = "/v1/models/{model_name}", "/v1/models/{model_name}/versions/{model_version}"
_V2, _V2_VERSION = "/v2/models/{model_name}", "/v2/models/{model_name}/versions/{model_version}"

# They are tried in this order.
ROUTES = (
    Route("/invocations", "predict", "Predict (SageMaker, MLflow)", _POST, "invocations"),
    Route(ENDPOINT, "predict", "Predict (boto3's invoke_endpoint)", _POST, "invocations"),
    Route("/predictions/{model_name}", "predict", "Predict (TorchServe)", _UPLOAD),
    Route("/predictions/{model_name}/{model_version}", "predict", "Predict (TorchServe)", _UPLOAD),
    Route("/explanations/{model_name}", "predict", "Explain (TorchServe)", _UPLOAD),
    Route("/explanations/{model_name}/{model_version}", "predict", "Explain (TorchServe)", _UPLOAD),
    Route(f"{_V2}/infer", "predict", "Predict (Open Inference Protocol)", _POST, "v2"),
    Route(f"{_V2_VERSION}/infer", "predict", "Predict (Open Inference Protocol)", _POST, "v2"),
    Route(f"{_V1}:predict", "predict", "Predict (KServe V1, TF Serving)", _POST, "v1"),
    Route(f"{_V1_VERSION}:predict", "predict", "Predict (TF Serving)", _POST, "v1"),
    Route("/score", "predict", "Predict (Azure ML)", _POST),
    Route("/v1/embeddings", "predict", "Embed texts (OpenAI)", _POST, "openai"),
    Route("/ping", "ready", "Whether the model is ready (SageMaker, TorchServe)"),
    Route("/health", "ready", "Whether the model is ready (MLflow)"),
    Route("/v2/health/ready", "ready", "Whether the model is ready"),
    Route("/v2/health/live", "live", "Whether the server is alive, ready or not"),
    Route(f"{_V2}/ready", "model_ready", "Whether the model is ready"),
    Route(f"{_V2_VERSION}/ready", "model_ready", "Whether the model is ready"),
    Route(_V1, "model_ready", "Whether the model is ready (KServe V1)"),
    Route(_V2, "model_metadata", "The model's tensors"),
    Route(_V2_VERSION, "model_metadata", "The model's tensors"),
    Route("/models", "models", "The models' names (TorchServe)"),
    Route("/models/{model_name}", "description", "A model's workers and queue (TorchServe)"),
    Route("/models/{model_name}/{model_version}", "description", "A model's workers and queue (TorchServe)"),
    Route("/v2", "server_metadata", "The server's name, version and extensions"),
    Route("/version", "version", "The version of mimeserve"),
    Route("/execution-parameters", "execution_parameters", "Defaults for SageMaker batch transform"),
    Route("/metrics", "metrics", "Prometheus metrics"),
    Route("/openapi.json", "openapi", "This document"),
    Route("/swagger.json", "openapi", "This document (Azure ML)"),
    Route("/docs", "page", "A page on which to try the model"),
    Route("/docs/{file}", "page", "That page's scripts and styles"),
)
