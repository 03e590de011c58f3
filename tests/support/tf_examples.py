"""Writes TFRecord of tf.Example from the format's description, with none of the reader's code."""

import struct


def _crc_entry(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_TABLE = [_crc_entry(byte) for byte in range(256)]


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def record(payload, length=None):
    header = struct.pack("<Q", len(payload) if length is None else length)
    return header + masked_crc(header) + payload + masked_crc(payload)


def _varint(number):
    number, out = number % 2**64, b""
    while number > 127:
        number, out = number >> 7, out + bytes([number & 127 | 128])
    return out + bytes([number])


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _feature(value):
    values = value if isinstance(value, list) else [] if value is None else [value]
    if not values:
        return b""
    if isinstance(values[0], float):
        return _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)))
    if isinstance(values[0], int):
        return _field(3, _field(1, b"".join(map(_varint, values))))
    encoded = (one.encode() if isinstance(one, str) else one for one in values)
    return _field(1, b"".join(_field(1, one) for one in encoded))


def example(row):
    entries = (_field(1, key.encode()) + _field(2, _feature(value)) for key, value in row.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def tfrecord(rows):
    return b"".join(record(example(row)) for row in rows)
