"""The SageMaker SDK's format for torch tensors, which is NPY under another name."""

from ...base import Options
from ...errors import unreadable
from ...values.arrays import Array
from ...values.table import Table
from .npy import Npy


class TensorPt(Npy):
    media_type = "tensor/pt"
    aliases = ()
    has_fields = False

    def recognises(self, body: bytes) -> bool:
        return False

    def decode(self, body: bytes, options: Options) -> Array | Table:
        if body.startswith((b"PK\3\4", b"\x80\2")) and (b"data.pkl" in body[:1000] or body[:1] == b"\x80"):
            message = "expected NPY bytes, found the output of torch.save, which is pickled and never loaded"
            raise unreadable("npy.pickled", f"{message}. Send numpy.save of the tensor")
        return super().decode(body, options)
