import pytest

from shared import limits
from shared.errors import BadInput
from shared.wire import messages
from shared.wire.v1 import model_pb2


def test_too_many_prototypes_or_counts_are_refused_before_any_is_read():
    with pytest.raises(BadInput, match="past the limit"):
        messages.decode_prototypes(model_pb2.PrototypeSet(prototypes=[model_pb2.Prototype()] * (limits.CLASSES + 1)))
    with pytest.raises(BadInput, match="past the limit"):
        messages.decode_tallies([model_pb2.Tally()] * (limits.TALLIES + 1))
