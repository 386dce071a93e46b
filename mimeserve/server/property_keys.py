"""What this server makes of each key of config.properties."""

import difflib
from typing import Literal, NamedTuple


class Verdict(NamedTuple):
    status: Literal["works", "not needed", "not supported", "unknown"]
    reason: str = ""
    stops_start: bool = False
    """Neglecting the key would change who gets in, or which model answers."""

    def __str__(self) -> str:
        return self.status + (f": {self.reason}" if self.reason else "")


WORKS = Verdict("works")
NO_WORKFLOWS = Verdict("not supported", "this server runs no workflows", stops_start=True)
_TABLE = {
    WORKS: """
        inference_address management_address metrics_address enable_metrics_api
        grpc_inference_address grpc_inference_port grpc_management_address grpc_management_port
        enable_grpc_ssl certificate_file private_key_file keystore keystore_pass keystore_type
        cors_allowed_origin cors_allowed_methods cors_allowed_headers
        disable_token_authorization token_expiration_min enable_model_api allowed_urls
        enable_envvars_config use_env_allowed_urls blacklist_env_vars
        model_store load_models models model_snapshot default_service_handler install_py_dep_per_model
        default_workers_per_model number_of_gpu job_queue_size max_request_size max_response_size
        default_response_timeout default_startup_timeout unregister_model_timeout
        service_envelope decode_input_request metrics_config
    """,
    Verdict("not needed", "there is no Java"): """
        vmargs number_of_netty_threads netty_client_threads prefer_direct_buffer use_native_io io_ratio
        async_logging model_server_home
    """,
    Verdict("not needed", "workers use no ports"): "initial_worker_port initial_distribution_port",
    Verdict("not needed", "/metrics always has Prometheus's format"): "metrics_mode metrics_format",
    Verdict("not needed", "TorchServe notes it in a snapshot"): "tsConfigFile version python",
    Verdict("not needed", "it holds no workflow"): "workflow_store",
    Verdict("not supported", "use --log-level and --log-format"): "debug log_config cpp_log_config",
    Verdict("not supported", "which metrics are collected is fixed"): """
        disable_system_metrics system_metrics_cmd metric_time_interval model_metrics_auto_detect
    """,
    Verdict("not supported", "workers start without Intel's extension and launcher"): """
        ipex_enable ipex_gpu_enable cpu_launcher_enable cpu_launcher_args
    """,
    Verdict("not supported", "connections are not closed for their age"): """
        grpc_inference_max_connection_age_ms grpc_inference_max_connection_age_grace_ms
        grpc_management_max_connection_age_ms grpc_management_max_connection_age_grace_ms
    """,
    Verdict("not supported", "there is no sequence batching"): """
        ts_header_key_sequence_id ts_header_key_sequence_start ts_header_key_sequence_end
    """,
    Verdict("not supported", "Pillow's limit stays"): "limit_max_image_pixels",
    Verdict("not supported", "/v2 is always served, but only over HTTP"): "ts_open_inference_protocol",
    Verdict("not supported", "Java plugins cannot run here", stops_start=True): "plugins_path",
    Verdict("not supported", "snapshots are only kept in files"): "snapshot_store",
}
KEYS = {key: verdict for verdict, keys in _TABLE.items() for key in keys.split()}

_IRREGULAR = {"token_expiration_min": "TS_TOKEN_EXPIRATION_TIME_MIN"}
_WITHOUT_VARIABLE = {"models", "model_snapshot", "enable_envvars_config", "use_env_allowed_urls"}
_WITHOUT_VARIABLE |= {"tsConfigFile", "version", "python"}
VARIABLES = {
    _IRREGULAR.get(key, f"TS_{key.removeprefix('ts_').upper()}"): key
    for key in KEYS
    if key not in _WITHOUT_VARIABLE
}
"""The key that each environment variable sets."""


def verdict_on(key: str) -> Verdict:
    if key in KEYS:
        return KEYS[key]
    close = difflib.get_close_matches(key.lower(), KEYS, n=1, cutoff=0.8)
    return Verdict("unknown", f"did you mean {close[0]}?" if close else "")
