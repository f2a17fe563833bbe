"""TFRecord files of tf.train.Example, read and written whole through the protobuf library."""

import struct

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto


def _example_class(packed):
    """A map is a repeated pair on the wire."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto2")
    lists = {"BytesList": Field.TYPE_BYTES, "FloatList": Field.TYPE_FLOAT, "Int64List": Field.TYPE_INT64}
    for name, kind in lists.items():
        field = file.message_type.add(name=name).field.add(
            name="value", number=1, type=kind, label=Field.LABEL_REPEATED
        )
        field.options.packed = packed and kind != Field.TYPE_BYTES
    messages = {
        "Feature": {"strings": "BytesList", "floats": "FloatList", "integers": "Int64List"},
        "Entry": {"key": None, "value": "Feature"},
        "Features": {"entries": "Entry"},
        "Example": {"features": "Features"},
    }
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            label = Field.LABEL_REPEATED if field == "entries" else Field.LABEL_OPTIONAL
            form = {"type": Field.TYPE_MESSAGE, "type_name": f".{kind}"} if kind else {"type": Field.TYPE_STRING}
            message.field.add(name=field, number=number, label=label, **form)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


EXAMPLES = {packed: _example_class(packed) for packed in (True, False)}


def serialize(features, packed=True):
    """From {name: (strings, floats or integers, values)}."""
    example = EXAMPLES[packed]()
    for name, (kind, values) in features.items():
        getattr(example.features.entries.add(key=name).value, kind).value.extend(values)
    return example.SerializeToString()


def parse(record):
    """{name: values}"""
    entries = EXAMPLES[True].FromString(record).features.entries
    return {it.key: [value for _, kind in it.value.ListFields() for value in kind.value] for it in entries}


def framed(record):
    length = struct.pack("<Q", len(record))
    return length + _checksum(length) + record + _checksum(record)


def records(content):
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        yield content[12 : 12 + length]
        content = content[16 + length :]


def _checksum(content):
    plain = google_crc32c.value(content)
    return struct.pack("<I", ((plain >> 15 | plain << 17) + 0xA282EAD8) % 2**32)
