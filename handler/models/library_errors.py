"""Recognising a library's check of its arguments among the exceptions that a model raises."""

import dis
import re
from types import TracebackType

from ...serializers.errors import RequestError, last_line

# These name a fault in the model's code or its surroundings, or have been judged already.
NOT_ABOUT_INPUT = (AttributeError, NameError, KeyError, ImportError, OSError, RequestError)
FRAMEWORKS = ("torch.nn.modules.module", "sklearn.", "onnxruntime.", "xgboost.", "lightgbm.", "catboost.")
_LIBRARIES = (*FRAMEWORKS, "torch.", "numpy.", "pandas.", "scipy.", "transformers.")

# torch and onnxruntime have one exception type for a bad argument and for a bad device alike. So their own
# wording is read, and never that of a model's author.
_DTYPE = re.compile(
    r"dtype|datatype|data type|scalar type|Input type|not implemented for '|can't be cast|must be long, "
    r"|only applicable to index tensor",
    re.IGNORECASE,
)
_ARGUMENT = re.compile(
    r"shape|\bsizes?\b|dimension|\bdims?\b|\b\d-?D\b|\bchannels\b|\bfeatures\b|should contain \d+ elements"
    r"|numel\(\)|must be a matrix|elements in a list but found|Guard failed|\brank\b|values to unpack"
    r"|index out of range in self|index k out of range|out of (data )?bounds|valid range|select\(\): index"
    r"|too many indices|Class values must be|Input \w* ?contains (NaN|infinity)|unknown categor|feature names"
    r"|could not convert string|Complex data|array element with a sequence"
    r"|must be a string or a (real )?number",
    re.IGNORECASE,
)


def refuses_dtype(error: Exception) -> bool:
    return not isinstance(error, NOT_ABOUT_INPUT) and _DTYPE.search(last_line(error)) is not None


def modules_of(error: Exception) -> list[str]:
    """The module of each frame that the exception has passed through, ending where it was raised."""
    return [str(step.tb_frame.f_globals.get("__name__")) for step in _steps(error)]


def is_argument_check(error: Exception) -> bool:
    """Whether a library refused what it was given, as opposed to failing, or the model's own code raising."""
    steps, raised_in, text = _steps(error), modules_of(error)[-1], last_line(error)
    if isinstance(error, ValueError) and raised_in.startswith("sklearn."):
        in_transform = any(step.tb_frame.f_code.co_name == "transform" for step in steps)
        if in_transform or raised_in == "sklearn.utils.validation":
            return True
    if type(error).__module__ == "torch.jit":  # a `raise` in TorchScript, whose traceback is in the text
        is_library = "torch/nn/" in str(error).rpartition('File "')[2].partition('"')[0]
    else:
        is_statement = dis.opname[steps[-1].tb_frame.f_code.co_code[steps[-1].tb_lasti]] == "RAISE_VARARGS"
        # With no `raise`, compiled code refused the call. A TypeError there is a slip in the call itself.
        is_compiled_check = not is_statement and not isinstance(error, TypeError)
        is_library = raised_in.startswith(_LIBRARIES) or is_compiled_check or text.startswith("Guard failed")
    if "values to unpack" in text:  # a module taking its input's shape apart, or else a slip anywhere
        is_library &= any(module.startswith(FRAMEWORKS) for module in modules_of(error))
    return is_library and bool(_ARGUMENT.search(text) or _DTYPE.search(text))


def _steps(error: Exception) -> list[TracebackType]:
    steps, step = [], error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    return steps
