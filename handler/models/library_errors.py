"""Recognising a library's check of its arguments among the exceptions that a model raises."""

import re
from traceback import walk_tb

from ...serializers.errors import RequestError, last_line
from ..common.errors import is_from_raise, is_out_of_memory, without_quoted

# These name a fault in the model's code or its surroundings, or have been judged already.
_NOT_ABOUT_INPUT = (AttributeError, NameError, KeyError, ImportError, OSError, RequestError)
_FRAMEWORKS = ("torch.nn.modules.module", "sklearn.", "onnxruntime.", "xgboost.", "lightgbm.", "catboost.")
_LIBRARIES = (*_FRAMEWORKS, "torch.", "numpy.", "pandas.", "scipy.", "transformers.")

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
# In TorchScript's errors, the exception's own message follows the traceback.
_AFTER_TRACEBACK = re.compile(r"^[\w.]+: ", re.MULTILINE)


def is_about_input(error: Exception) -> bool:
    """Whether the input may be at fault: the error has no status yet, and is not a lack of memory."""
    has_own_status = isinstance(error, RequestError) or vars(error).keys() & {"error_code", "status_code"}
    return not (has_own_status or is_out_of_memory(error))


def is_from_model(error: Exception) -> bool:
    """Whether it has passed through a framework's call of a model, and is not a hook's own slip."""
    return any(module.startswith(_FRAMEWORKS) for module in modules_of(error))


def refuses_dtype(error: Exception) -> bool:
    if isinstance(error, _NOT_ABOUT_INPUT) or not is_from_library(error):
        return False
    return _DTYPE.search(without_quoted(last_line(error))) is not None


def is_from_library(error: Exception) -> bool:
    """Whether a library or compiled code chose its words, and not a hook or a model's author."""
    if type(error).__module__ == "torch.jit":  # a `raise` in TorchScript, whose traceback is in the text
        frames = _AFTER_TRACEBACK.split(str(error))[0]
        return "torch/nn/" in frames.rpartition('File "')[2].partition('"')[0]
    return not is_from_raise(error) or modules_of(error)[-1].startswith(_LIBRARIES)


def modules_of(error: Exception) -> list[str]:
    """The module of each frame that the exception has passed through, ending where it was raised."""
    return [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]


def is_argument_check(error: Exception) -> bool:
    """Whether a library refused what it was given, as opposed to failing, or the model's own code raising."""
    if isinstance(error, _NOT_ABOUT_INPUT):
        return False
    raised_in, text = modules_of(error)[-1], without_quoted(last_line(error))
    if isinstance(error, ValueError) and raised_in.startswith("sklearn."):
        in_transform = any(frame.f_code.co_name == "transform" for frame, _ in walk_tb(error.__traceback__))
        if in_transform or raised_in == "sklearn.utils.validation":
            return True
    # An exported program checks its guards with torch's own `_assert`.
    is_library = is_from_library(error) or (raised_in == "torch" and text.startswith("Guard failed"))
    if isinstance(error, TypeError):  # outside a library, it is a bug in the calling code
        is_library &= raised_in.startswith(_LIBRARIES)
    if "values to unpack" in text:  # the input's fault only where a module unpacks its shape
        is_library &= is_from_model(error)
    return is_library and bool(_ARGUMENT.search(text) or _DTYPE.search(text))
