"""What TorchServe is told to log, and what is read from its lines."""

import re
import sys

LOAD_ERROR = "mimeserve: cannot load the model: "  # how the handler reports one in the log

# No log files, one line for each record, and none of those that TorchServe writes for every request.
LOG_CONFIG = """<Configuration><Appenders><Console name="out">
<RegexFilter onMatch="DENY" onMismatch="ACCEPT"
  regex="(Backend (received|response)|Flushing req|Looping backend|Sending response|result=.METRICS).*"/>
<PatternLayout charset="UTF-8" alwaysWriteExceptions="false"
  pattern="%p %c{1} %enc{%m%notEmpty{: %ex{short.message}}}{CRLF}%n"/></Console></Appenders>
<Loggers><Logger name="ACCESS_LOG" level="off"/><Logger name="TS_METRICS" level="off"/>
<Logger name="MODEL_METRICS" level="off"/><Root level="info"><AppenderRef ref="out"/></Root></Loggers>
</Configuration>"""
_LOAD_FAILED = ("Retry worker", "Failed to load model")
_ROUTINE = re.compile(
    r"INFO (?!MODEL_LOG)|WARNING: sun\.|Model server st|Torchserve stopped|.* non-default JVM parameters"
    r"|nvidia-smi not available|WARN ConfigManager .* any URL"  # the model API is off
    r"|INFO MODEL_LOG (s_name_part0|Listening on|Successfully loaded .*metrics|\[PID]|Torch worker started"
    r"|Python runtime|Connection accepted|model_name: )"
    r"|INFO MODEL_LOG (OpenVINO is not|proceeding without onnx|Torch TensorRT not)"
    r"|INFO MODEL_LOG .*index_to_name.json. is missing"
)


def is_load_failure(line: str) -> bool:
    return " MODEL_LOG " not in line and any(sign in line for sign in _LOAD_FAILED)


class Console:
    """Passes on what the model prints and the server's warnings, but not the routine of starting."""

    def __init__(self) -> None:
        self._explained = self._muted = False

    def show(self, line: str) -> None:
        # After the handler has said why it cannot load, TorchServe's own traceback only buries that.
        self._explained |= LOAD_ERROR in line
        if self._explained and line.endswith("Backend worker process died."):
            self._muted = True
        elif line.endswith("Torch worker started."):
            self._explained = self._muted = False
        if not self._muted and not _ROUTINE.match(line):
            print(line.split(" MODEL_LOG ", 1)[-1], file=sys.stderr, flush=True)
