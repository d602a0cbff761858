"""Uploads as raw messages, and Hypothesis strategies that spoil them."""

import hashlib
import math
import re

import grpc
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import strategies as st

from protofed.wire.v1 import model_pb2
from tests.harness.mutations import WORDS, damaged

Code = grpc.StatusCode

_SURROGATE = re.compile("[\ud800-\udfff]")  # no message can hold one
_FLOATS = [0, -1, 1e-45, 3e38, -3e38, 1e308, math.inf, math.nan]
_ODD = {
    FieldDescriptor.TYPE_UINT32: [0, 1, 2, 2**31, 2**32 - 1],
    FieldDescriptor.TYPE_UINT64: [0, 1, 2**33, 2**48, 2**63, 2**64 - 1],
    FieldDescriptor.TYPE_FLOAT: _FLOATS,
    FieldDescriptor.TYPE_DOUBLE: _FLOATS,
    FieldDescriptor.TYPE_BYTES: [b"", b"chunk"],
    FieldDescriptor.TYPE_ENUM: [0, 1, 3, 5, 99],
    FieldDescriptor.TYPE_STRING: ["a", "0" * 32, "0" * 64, *(word for word in WORDS if not _SURROGATE.search(word))],
}
_RANDOM = st.randoms(use_true_random=True)  # Hypothesis would favour the first few choices


def digest(content):
    return model_pb2.FileDigest(size=len(content), sha256=hashlib.sha256(content).hexdigest())


def path_of(method):
    return f"/{method.containing_service.full_name}/{method.name}"


def send(channel, method, parts):
    """The status of a call that streams these messages, or bytes in their place, and its details."""
    raw = (part if isinstance(part, bytes) else part.SerializeToString() for part in parts)
    try:
        list(channel.stream_stream(method)(raw, timeout=60))
    except grpc.RpcError as error:
        return error.code(), error.details()
    return Code.OK, ""


def _places(message):
    """Every field, set or not, at any depth."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        yield message, field
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in value if field.is_repeated else [value]:
                yield from _places(inner)


def _spoil(message, field, random):
    value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        kind = field.message_type.fields_by_name["value"].type
        value[random.choice(_ODD[field.TYPE_STRING])] = random.choice(
            _ODD[kind] if kind == field.TYPE_STRING else _FLOATS
        )
    elif field.is_repeated and value:
        place = random.randrange(len(value))
        value.append(value[place]) if field.message_type else value.append(random.choice(_ODD[field.type]))
        if random.random() < 0.7:
            del value[place : place + random.randint(1, 2)]
    elif field.is_repeated or field.message_type:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, random.choice(_ODD[field.type]))


@st.composite
def with_odd_fields(draw, sample, within=lambda message: message):
    """A copy of the message in which one or two fields are absurd, missing or repeated."""
    message, random = type(sample).FromString(sample.SerializeToString()), draw(_RANDOM)
    for _ in range(random.randint(1, 2)):
        _spoil(*random.choice(list(_places(within(message)))), random)
    return message


def spoilt_message(sample, within=lambda message: message):
    return st.one_of(with_odd_fields(sample, within), with_odd_fields(sample), damaged(sample.SerializeToString()))


@st.composite
def broken_streams(draw, start, content):
    """The messages of an upload that cannot be whole."""
    random, request = draw(_RANDOM), type(start)
    cut = random.randrange(1, len(content))
    head, tail = request(chunk=content[:cut]), request(chunk=content[cut:])
    flipped = request(chunk=bytes([content[cut] ^ 1 << random.randrange(8)]) + content[cut + 1 :])
    streams = {
        "nothing": [],
        "no start": [head, tail],
        "late start": [head, start, tail],
        "two starts": [start, head, start, tail],
        "a start at the end": [start, head, tail, start],
        "no chunks": [start],
        "cut short": [start, head],
        "only empty chunks": [start, *[request(chunk=b"")] * 20],
        "a lost chunk": [start, tail],
        "a repeated chunk": [start, head, head, tail],
        "a byte too many": [start, head, tail, request(chunk=b"\0")],
        "a flipped bit": [start, head, flipped],
        "an empty message": [start, head, request(), tail],
        "half a start": [start.SerializeToString()[: random.randrange(start.ByteSize())], head, tail],
        "half a chunk": [start, head, tail.SerializeToString()[:-1]],
    }
    return streams[random.choice(list(streams))]
