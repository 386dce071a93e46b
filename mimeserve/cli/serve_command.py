"""The flags of `mimeserve serve`: our own, and TorchServe's."""

import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..handler.config.version import __version__
from ..server.config import KEY_FILE, Capture, ServerConfig
from ..server.workers.logs import LogConfig
from . import serving
from .common import clean_up_on_signals, threads_option

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# The property that each of TorchServe's flags sets.
_PROPERTIES = {"models": "load_models", "disable_token_auth": "disable_token_authorization"}
_PROPERTIES |= {
    name: name
    for name in (
        *("model_store", "workflow_store", "plugins_path"),
        *("enable_model_api", "log_config", "cpp_log_config"),
    )
}
_OF_TORCHSERVE = {*_PROPERTIES, "start", "foreground", "ts_config", "no_config_snapshots"}
_OF_OUR_SERVER = {"tokens", "tls_cert", "tls_key", "capture"}


class ServeCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Read `--models a b` as `--models a --models b`, since an option of click's takes one value."""
        spread: list[str] = []
        for each in args:
            if spread[-2:-1] == ["--models"] and not each.startswith("-"):
                spread.append("--models")
            spread.append(each)
        return super().parse_args(ctx, spread)


@click.command(cls=ServeCommand)
@click.argument("model", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--server", default="asgi", type=click.Choice(serving.SERVERS), help="The server to run.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8080, type=click.IntRange(0, 65535), help="The port to listen on.")
@click.option("--workers", type=click.IntRange(min=1), help="How many processes run the model.")
@threads_option
@click.option(
    "--log-level",
    default="info",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="The least that the ASGI server logs.",
)
@click.option(
    "--log-format", default="text", type=click.Choice(["text", "json"]), help="The form of its log."
)
@click.option("--log-requests", is_flag=True, help="Log every request, and not only those that fail.")
@click.option("--tokens", is_flag=True, help=f"Answer only requests with a key from ./{KEY_FILE}.")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate.")
@click.option("--tls-key", type=_FILE, help="The certificate's private key.")
@click.option(
    "--capture",
    type=click.Path(file_okay=False, path_type=Path),
    help="Record requests and replies here, for `mimeserve replay`.",
)
@click.option(
    "--capture-share",
    default=Capture._field_defaults["share"],
    type=click.FloatRange(0, 1, min_open=True),
    help="The share of requests to record.",
)
@click.option(
    "--capture-max-bytes",
    default=Capture._field_defaults["most_bytes"],
    type=click.IntRange(min=1),
    help="The most that the records may fill.",
)
@click.option("--start", is_flag=True, help="Start as TorchServe does, in the background.")
@click.option("--stop", is_flag=True, help="End the server that was started in that way.")
@click.option("--foreground", is_flag=True, help="Do not go into the background.")
@click.option("--ts-config", type=_FILE, help="TorchServe's config.properties.")
@click.option("--model-store", metavar="DIRECTORY", help="The folder that holds the models.")
@click.option("--models", multiple=True, metavar="[NAME=]URL...", help="The models to load, or `all`.")
@click.option("--no-config-snapshots", "--ncs", is_flag=True, help="Neither save nor restore snapshots.")
@click.option("--disable-token-auth", "--dt", is_flag=True, help="Answer requests that have no token.")
@click.option("--enable-model-api", is_flag=True, help="Let clients register and unregister models.")
@click.option("--workflow-store", hidden=True)
@click.option("--plugins-path", "--ppath", hidden=True)
@click.option("--log-config", hidden=True)
@click.option("--cpp-log-config", hidden=True)
@click.version_option(__version__, "-v", "--version", message="mimeserve %(version)s")
@click.pass_context
def serve(context: click.Context, /, model: Path | None, server: str, stop: bool, **options: Any) -> None:
    """Serve MODEL, or a folder of archives, over HTTP until interrupted.

    With no MODEL, with TS_CONFIG_FILE, or with a flag from --start on, it stands in for `torchserve`:
    it reads config.properties, asks for tokens, and opens the management and metrics addresses.
    """
    if stop:
        from . import background

        click.echo("The server has stopped." if background.stop() else "No server is running.")
        return
    given = {name for name in options if context.get_parameter_source(name) != ParameterSource.DEFAULT}
    if server != "asgi" and (ours := sorted(given & (_OF_TORCHSERVE | _OF_OUR_SERVER))):
        raise click.UsageError(f"--{ours[0].replace('_', '-')} needs --server asgi")
    if server != "asgi" and not model:
        raise click.UsageError(f"--server {server} needs a MODEL")
    logs = LogConfig(options["log_level"], options["log_format"], options["log_requests"])
    capture = _capture(options, given)
    config = ServerConfig(workers=options["workers"], threads=options["threads"], logs=logs, capture=capture)
    config = replace(config, model_defaults=serving.sagemaker_defaults(config.environment.variables))
    overrides = _overrides(options, given)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    clean_up_on_signals()
    has_file = server == "asgi" and config.environment.variables.get("TS_CONFIG_FILE")
    if (
        model
        and config.environment.is_multi_model
        and (server != "asgi" or has_file or given & _OF_TORCHSERVE)
    ):
        raise click.UsageError(
            "SAGEMAKER_MULTI_MODEL needs --server asgi, and neither TS_CONFIG_FILE nor TorchServe's flags"
        )
    if model and not has_file and not given & _OF_TORCHSERVE:
        serving.serve(model, server, replace(config, **overrides))
        return
    from . import takeover

    flags = {key: _as_property(options[name]) for name, key in _PROPERTIES.items() if name in given}
    start = takeover.Start(flags, overrides, options["ts_config"], model, not options["no_config_snapshots"])
    # A container's `serve MODEL` must not return just because TS_CONFIG_FILE is set.
    takeover.serve(start, config, in_background=not options["foreground"] and (options["start"] or not model))


def _as_property(value: str | bool | tuple[str, ...]) -> str:
    return "true" if value is True else ",".join(value) if isinstance(value, tuple) else str(value)


def _capture(options: dict[str, Any], given: set[str]) -> Capture | None:
    if options["capture"]:
        return Capture(options["capture"].absolute(), options["capture_share"], options["capture_max_bytes"])
    if given & {"capture_share", "capture_max_bytes"}:
        raise click.UsageError("--capture-share and --capture-max-bytes need --capture")
    return None


def _overrides(options: dict[str, Any], given: set[str]) -> dict[str, Any]:
    """The fields of `ServerConfig` that config.properties could set too."""
    overrides = {name: options[name] for name in given & {"host", "port"}}
    if options["tokens"]:
        if options["disable_token_auth"]:
            raise click.UsageError("--tokens and --disable-token-auth contradict each other")
        overrides["key_file"] = Path(KEY_FILE).absolute()
    if given & {"tls_cert", "tls_key"}:
        if not given >= {"tls_cert", "tls_key"}:
            raise click.UsageError("--tls-cert and --tls-key must be given together")
        from ..server.tls import from_files

        overrides |= {"scheme": "https", "tls": from_files(options["tls_cert"], options["tls_key"])}
    return overrides
