"""Finds the settings in a model's folder that have no effect."""

import difflib
from dataclasses import fields

from ...handler.config.folder import Folder
from ...handler.config.settings import LEFT_TO_STOCK_HANDLERS, Settings

_HONOURED = """
    minWorkers maxWorkers batchSize maxBatchDelay jobQueueSize useJobTicket responseTimeout startupTimeout
    clientTimeoutInMills deviceType deviceIds parallelType continuousBatching handler
"""
_UNSUPPORTED = """
    maxRetryTimeoutInSec parallelLevel torchrun asyncCommunication useVenv
    sequenceBatching sequenceMaxIdleMSec sequenceTimeoutMSec maxNumSequence maxSequenceJobQueueSize
"""
_SPELLINGS = {key.lower(): key for key in (_HONOURED + _UNSUPPORTED).split()}
_SETTINGS = {each.name for each in fields(Settings)}
_FILE_NAMES = {f"model{dash}config.{suffix}" for dash in "-_" for suffix in ("yaml", "yml")}


def ignored(folder: Folder, takes_batches: bool) -> list[str]:
    """A sentence for each. A key that looks like no setting is left alone: user code may read it."""
    config, name = folder.config(), folder.config_path.name
    unread = sorted(each.name for each in folder.path.iterdir() if each.name.lower() in _FILE_NAMES)
    found = [f"{each} is not read: the settings are in {name}" for each in unread if each != name]
    ours = _SETTINGS - LEFT_TO_STOCK_HANDLERS if folder.handler else _SETTINGS
    for key, value in config.items():
        if key in _UNSUPPORTED.split():
            reason = "this server does not support it" if value else ""
        elif key in _SPELLINGS.values():
            reason = ""
        elif key in ours:
            reason = "it belongs under `handler:`"
        else:
            close = difflib.get_close_matches(str(key).lower(), _SPELLINGS, n=1, cutoff=0.88)
            reason = f"did you mean {_SPELLINGS[close[0]]}?" if close else ""
        if reason:
            found.append(f"{name}: {key} has no effect: {reason}")
    if (config | folder.server_settings).get("batchSize", 1) != 1 and not takes_batches:
        remedy = "this model answers each request alone. See the setting merge_batches"
        found.append(f"batchSize has no effect: {remedy}")
    section, limit = config.get("handler"), folder.environment.variables.get("MIMESERVE_MAX_BODY_BYTES")
    if limit and isinstance(section, dict) and str(section.get("max_body_bytes", limit)) != limit:
        reason = f"max_request_size or MIMESERVE_MAX_BODY_BYTES sets it to {limit}"
        found.append(f"{name}: handler.max_body_bytes has no effect: {reason}")
    return found
