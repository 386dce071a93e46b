"""The routes, which the app serves and the OpenAPI documents describe."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from ...handler.common.messages import RouteKind

Role = Literal["inference", "management", "metrics"]
"""What an address is for."""

Api = Literal["inference", "management", "API"]


class Route(NamedTuple):
    path: str
    action: str
    """Either "predict", or the method of `InfoRoutes` or `ManagementRoutes` that answers it."""
    summary: str
    methods: tuple[str, ...] = ("GET", "HEAD")
    kind: "RouteKind" = ""
    key: Api | None = "inference"
    """The key that it asks for when tokens are on."""
    tag: str = ""
    """Its group in the OpenAPI document."""

    @property
    def explains(self) -> bool:
        return self.path.startswith("/explanations/") or self.path.endswith("explain")


def _group(tag: str, *routes: Route) -> tuple[Route, ...]:
    return tuple(route._replace(tag=tag) for route in routes)


ENDPOINT = "/endpoints/{model_name}/invocations"
SUB_PATH = "{url_path}"
"""The only parameter that may hold slashes."""
STOCK_METHODS = ("POST", "PUT", "GET")  # TorchServe's users send files with `curl -T`
_POST = ("POST",)
_NAME, _VERSION = "{model_name}", "{model_name}/{model_version}"
_V1, _V1_VERSION = "/v1/models/{model_name}", "/v1/models/{model_name}/versions/{model_version}"
_V2, _V2_VERSION = "/v2/models/{model_name}", "/v2/models/{model_name}/versions/{model_version}"

_V1_READY = Route(_V1, "model_ready", "Whether the model is ready")
_METRICS = Route("/metrics", "metrics", "Prometheus metrics")
_API_DESCRIPTION = (
    Route("/api-description", "api_description", "This address's routes, as OpenAPI"),
    Route("/", "api_description", "This address's routes, as OpenAPI", ("OPTIONS",)),
)

INFERENCE_ROUTES = (
    *_group(
        "SageMaker and MLflow",
        Route("/invocations", "predict", "Predict", _POST, "invocations"),
        Route(ENDPOINT, "predict", "Predict (boto3's invoke_endpoint)", _POST, "invocations"),
        Route(f"/models/{_NAME}/invoke", "predict", "Predict (multi-model endpoints)", _POST, "invocations"),
        Route("/execution-parameters", "execution_parameters", "Defaults for batch transform"),
    ),
    *_group(
        "Health",
        Route("/ping", "ping", "Whether the server is ready (SageMaker, TorchServe)", key=None),
        Route("/health", "ping", "Whether the server is ready (MLflow)", key=None),
        Route("/v2/health/ready", "all_ready", "Whether every model is ready", key=None),
        Route("/v2/health/live", "live", "Whether the server is alive, ready or not", key=None),
        Route("/", "alive", "Whether the server is alive (KServe V1)", key=None),
    ),
    *_group(
        "TorchServe",
        Route(f"/predictions/{_NAME}", "predict", "Predict", STOCK_METHODS),
        Route(f"/predictions/{_VERSION}", "predict", "Predict", STOCK_METHODS),
        Route(f"/predictions/{_VERSION}/{SUB_PATH}", "predict", "Predict, with url_path", STOCK_METHODS),
        Route(f"/explanations/{_NAME}", "predict", "Explain", STOCK_METHODS),
        Route(f"/explanations/{_VERSION}", "predict", "Explain", STOCK_METHODS),
        Route(f"/explanations/{_VERSION}/{SUB_PATH}", "predict", "Explain, with url_path", STOCK_METHODS),
        Route(f"/{_NAME}/predict", "predict", "Predict (the older route)", _POST, "invocations"),
        Route(f"/{_VERSION}/predict", "predict", "Predict (the older route)", _POST, "invocations"),
        *_API_DESCRIPTION,
    ),
    *_group(
        "Open Inference Protocol",
        Route(f"{_V2}/infer", "predict", "Predict", _POST, "v2"),
        Route(f"{_V2_VERSION}/infer", "predict", "Predict", _POST, "v2"),
        Route(f"{_V2}/explain", "predict", "Explain", _POST, "v2"),
        Route(f"{_V2}/ready", "model_ready", "Whether the model is ready"),
        Route(f"{_V2_VERSION}/ready", "model_ready", "Whether the model is ready"),
        Route(_V2, "model_metadata", "The model's tensors"),
        Route(_V2_VERSION, "model_metadata", "The model's tensors"),
        Route("/v2", "server_metadata", "The server's name, version and extensions"),
    ),
    *_group(
        "KServe V1 and TF Serving",
        Route(f"{_V1}:predict", "predict", "Predict", _POST, "v1"),
        Route(f"{_V1_VERSION}:predict", "predict", "Predict", _POST, "v1"),
        Route(f"{_V1}:explain", "predict", "Explain", _POST, "v1"),
        _V1_READY,
        Route("/v1/models", "model_names", "The models' names"),
    ),
    *_group(
        "Azure ML",
        Route("/score", "predict", "Predict", ("POST", "GET")),
        Route("/swagger.json", "openapi", "This document"),
    ),
    *_group("OpenAI", Route("/v1/embeddings", "predict", "Embed texts", _POST, "openai")),
    *_group(
        "The server",
        Route("/version", "version", "The version of mimeserve"),
        _METRICS,
        Route("/openapi.json", "openapi", "This document"),
        Route("/docs", "page", "A page on which to try the model"),
        Route("/docs/{file}", "page", "That page's scripts and styles"),
    ),
)
_READS = _group(
    "TorchServe",
    Route("/models", "list_models", "The models' names", key="management"),
    Route(f"/models/{_NAME}", "describe", "A model's workers and queue", key="management"),
    Route(f"/models/{_VERSION}", "describe", "A version's workers and queue", key="management"),
)
_WRITES = _group(
    "TorchServe",
    Route("/models", "register", "Register a model", _POST, key="management"),
    Route(f"/models/{_NAME}", "scale", "Set the number of workers", ("PUT",), key="management"),
    Route(f"/models/{_VERSION}", "scale", "Set the number of workers", ("PUT",), key="management"),
    Route(
        f"/models/{_VERSION}/set-default", "set_default", "Make it the default", ("PUT",), key="management"
    ),
    Route(f"/models/{_NAME}", "unregister", "Remove the default version", ("DELETE",), key="management"),
    Route(f"/models/{_VERSION}", "unregister", "Remove a version", ("DELETE",), key="management"),
)
_TOKEN = Route("/token", "renew_key", "Replace the key that `type` names", ("GET",), key="API", tag="Keys")

ROUTES = (*INFERENCE_ROUTES, *_READS)
"""Those of a server with one address and no tokens."""
MANAGEMENT_ROUTES = (
    *_READS,
    *_WRITES,
    *(route._replace(key="management", tag="TorchServe") for route in (_V1_READY, *_API_DESCRIPTION)),
)
# A name is opaque there, so no route may pick a model for a request that names none.
_MULTI_MODEL_ROUTES = (
    *_group(
        "SageMaker's multi-model endpoints",
        Route("/ping", "healthy", "Whether the server is up, whatever its models do", key=None),
        Route("/models", "register", "Load a model", _POST, key="management"),
        Route("/models", "list_models", "The models' names and folders", key="management"),
        Route(f"/models/{_NAME}", "describe", "A model's name and folder", key="management"),
        Route(f"/models/{_NAME}", "unregister", "Unload a model", ("DELETE",), key="management"),
        Route("/endpoints/{endpoint}/invocations", "predict", "Predict (boto3)", _POST, "invocations"),
    ),
    *(route for route in INFERENCE_ROUTES if _NAME in route.path and route.path != ENDPOINT),
    *(route for route in INFERENCE_ROUTES if route.path in ("/invocations", "/version", "/metrics")),
    *_group("The server", *_API_DESCRIPTION),
)


def multi_model_routes(has_tokens: bool) -> list[Route]:
    return [*_MULTI_MODEL_ROUTES, *([_TOKEN] if has_tokens else [])]


def routes_for(roles: Collection[Role], has_management: bool, has_tokens: bool) -> list[Route]:
    """The routes of one address. `has_management` says whether the server has such an address at all."""
    routes: list[Route] = []
    if "inference" in roles:
        routes += INFERENCE_ROUTES if has_management else ROUTES
    if "management" in roles:
        routes += MANAGEMENT_ROUTES
    if has_tokens and ("management" if has_management else "inference") in roles:
        routes.append(_TOKEN)
    if "metrics" in roles and "inference" not in roles:
        routes.append(_METRICS._replace(key="management" if "management" in roles else None))
    return routes
