import pytest

from protofed import limits
from protofed.errors import BadInput
from protofed.wire import codec
from protofed.wire.v1 import model_pb2


def test_too_many_prototypes_or_counts_are_refused_before_any_is_read():
    with pytest.raises(BadInput, match="past the limit"):
        codec.decode_prototypes(model_pb2.PrototypeSet(prototypes=[model_pb2.Prototype()] * (limits.CLASSES + 1)))
    with pytest.raises(BadInput, match="past the limit"):
        codec.decode_tallies([model_pb2.Tally()] * (limits.TALLIES + 1))
