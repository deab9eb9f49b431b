"""Ways to damage bytes, BAM records, text and arrays. Each takes a `random.Random`."""

import io
import json
import re
import struct

import numpy as np

from tapwood.reads import records as bam

EDGES = [0, 1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 33, 36, 100, 127, 128, 255, 256, 399, 400, 401, 720, 1000, -1, -2]
EDGES += [(1 << bits) + step for bits in (14, 16, 20, 24, 26, 28, 29, 31, 32, 47, 63) for step in (-1, 0, 1)]
_JSON_VALUES = [None, True, "", "a\nb", "depth", [], [[]], {}, 0.5, 1e308, np.nan, np.inf, 10**400, *EDGES[::6]]


def put(data, at, size, value):
    data[at : at + size] = (value % 256**size).to_bytes(size, "little")[: max(len(data) - at, 0)]


def get(data, at, size):
    return int.from_bytes(data[at : at + size], "little")


def near_or_edge(rng, value):
    return rng.choice(EDGES) if rng.random() < 0.6 else value + rng.randint(-40, 40)


def damage_bytes(rng, data):
    """Flip a bit, overwrite an integer, or drop, repeat or cut off a run."""
    data = bytearray(data)
    at, size, kind = rng.randrange(len(data) or 1), rng.choice([1, 2, 4, 4, 8]), rng.randrange(10)
    if kind < 3:
        put(data, at, 1, get(data, at, 1) ^ 1 << rng.randrange(8))
    elif kind < 7:
        at -= at % size
        put(data, at, size, near_or_edge(rng, get(data, at, size)))
    elif kind < 9:
        data[at : at + size] = data[at : at + size] * rng.choice([0, 2])
    else:
        del data[at:]
    return bytes(data)


def damage_number(rng, text):
    """Change one number in a text."""
    if not (numbers := list(re.finditer(rb"-?\d+", text))):
        return text
    number = rng.choice(numbers)
    return b"%s%d%s" % (text[: number.start()], near_or_edge(rng, int(number[0])), text[number.end() :])


def damage_json(rng, text):
    """Replace or drop one value, at any depth."""
    root, places = json.loads(text), []
    pending = [root]
    for parent in pending:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            pending += [parent[key]] * isinstance(parent[key], dict | list)
    parent, key = rng.choice(places)
    parent[key] = rng.choice(_JSON_VALUES)
    if rng.random() < 0.2:
        del parent[key]
    return json.dumps(root).encode()


def damage_array(rng, data):
    """Change the values, shape or type of a `.npy` file."""
    array, kind = np.load(io.BytesIO(data)), rng.randrange(6)
    if kind < 3:
        edge = rng.choice([*EDGES, np.nan, np.inf] if array.dtype.kind == "f" else EDGES)
        array.flat[rng.randrange(array.size)] = np.array(rng.choice([edge, rng.randint(-1, 5)])).astype(array.dtype)
    elif kind == 3:
        array = array[rng.sample(range(len(array)), len(array))]
    elif kind == 4:
        array = rng.choice([array[1:], array[:0], array[0], array[None], array.T, np.repeat(array, 2, axis=-1)])
    else:
        array = array.astype(rng.choice(["?", "i1", ">i4", "u8", "f2", ">f4", "f8", "c8", "S3", "O"]))
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def damage_record(rng, record):
    """Most changes keep the record's size true, so that the checks behind that one are reached."""
    change = rng.choice(
        [_change_field, _change_field, _change_cigar, _change_cigar, _move_cigar, _add_tag, damage_bytes]
    )
    changed = bytearray(change(rng, record))
    if len(changed) != len(record) and rng.random() < 0.9:
        put(changed, 0, bam.SIZE_FIELD, len(changed) - bam.SIZE_FIELD)
    return bytes(changed)


def _change_field(rng, record):
    kind, at = bam.CORE.fields[rng.choice(bam.CORE.names)]
    record = bytearray(record)
    put(record, at, kind.itemsize, near_or_edge(rng, get(record, at, kind.itemsize)))
    return record


def _cigar(record):
    start = bam.NAME + get(record, bam.NAME_LENGTH, 1)
    return slice(start, start + 4 * get(record, bam.CIGAR_LENGTH, 2))


def _with_cigar(record, cigar):
    record = bytearray(record)
    record[_cigar(record)] = cigar
    put(record, bam.CIGAR_LENGTH, 2, len(cigar) // 4)
    return record


def _operation(kind, length):
    return struct.pack("<I", (length << 4 | kind) % (1 << 32))


def _change_cigar(rng, record):
    cigar = record[_cigar(record)]
    operations = [cigar[at : at + 4] for at in range(0, len(cigar), 4)] or [_operation(bam.MATCH, 0)]
    at, choice = rng.randrange(len(operations)), rng.randrange(4)
    if choice == 0:
        rng.shuffle(operations)
    elif choice == 1:
        operations[at] = _operation(rng.randrange(11), get(operations[at], 0, 4) >> 4)
    else:
        kind = rng.choice([bam.DELETION, bam.SKIP, bam.HARD_CLIP, bam.PADDING, rng.randrange(16)])
        operations.insert(at + rng.randrange(2), _operation(kind, rng.choice(EDGES)))
    return _with_cigar(record, b"".join(operations))


def _move_cigar(rng, record):
    """To the CG tag, where it may then be damaged."""
    cigar = record[_cigar(record)]
    tag = b"CGBI" + struct.pack("<I", len(cigar) // 4) + cigar
    stand_in = _operation(bam.SOFT_CLIP, get(record, bam.SEQ_LENGTH, 4)) + _operation(bam.SKIP, 50) * rng.randrange(2)
    return _with_cigar(record, stand_in) + (damage_bytes(rng, tag) if rng.random() < 0.6 else tag)


def _add_tag(rng, record):
    kind = rng.choice([b"A", b"s", b"i", b"d", b"Z", b"H", b"Bc", b"BS", b"BI", b"Bf", b"B?", b"?"])
    value = struct.pack("<I", rng.choice(EDGES) % (1 << 32)) + rng.randbytes(8)
    return record + rng.choice([b"CG", b"XX"]) + kind + value[: rng.randrange(13)]
