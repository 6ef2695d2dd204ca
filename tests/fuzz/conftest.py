"""Seeded damage to a file: to its bytes, or to its structure in a way that still parses."""

import contextlib
import io
import json
import zipfile

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

# As they are written, so that they can be what no dumper would write.
ODD_JSON = (
    *("null", "true", "0", "1", "-1", "2", "0.5", "-0.0", "1e308", "1e999", "1e-320", "NaN"),
    *("-Infinity", "4294967296", "-9223372036854775809", "9" * 30, "9" * 400, "9" * 5000),
    *('""', '" "', '"x"', '"1"', '"\\u0000"', '"\\ud800"', '"\\u00e9\\n"', f'"{"x" * 5000}"'),
    *("[]", "{}", "[[]]", "[null]", "[1, 2]", '["x"]', '{"x": 1}', '[{"x": []}]'),
    *("[" * depth + "]" * depth for depth in (25, 400, 900, 5000)),
)
ODD_YAML = (
    *(".nan", "-.inf", "2001-02-03", "2001-02-30", "0x" + "f" * 5000, "1:30", "010", "0b_", "="),
    *("!!binary AA==", "!!set {a}", "!!bool x", "!!int ''", "!!timestamp x", "!!float ''", "<<"),
    *("&a [*a]", "*b", "{[1]: 2}", "{1: 2}", "{null: 2}", '"\\UFFFFFFFF"', "{<<: 1}", "~x"),
)
ODD_CELLS = ("", '"', "nan", "inf", "1e999", "-1", "9" * 400, "1e39", "x", "\0", "1,5", "\u0663")
_MARK = "@@odd@@"


def damaged_bytes(data, rng):
    at, span = rng.randrange(len(data)), rng.choice((1, 2, 4, 8, 64))
    # Binary formats keep their structure at the ends.
    at = rng.choice((at, at, at % 200, len(data) - 1 - at % 600)) % len(data)
    head, tail = data[:at], data[at:]
    return rng.choice(
        (
            head,
            head + bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:],
            head + bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:],
            head + rng.randbytes(span) + tail[span:],
            head + rng.choice((b"\0", b"\xff", b"\x7f")) * span + tail[span:],
            head + tail[span:],
            head + tail[:span] + tail,
            head + bytes([rng.choice(b"\"'[]{}:,-\n\t &*!#9")]) + tail,
        )
    )


def _places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


def _changed(tree, rng, odd):
    """One value replaced, removed, repeated, wrapped, or given a neighbour."""
    holder = [tree]
    parent, key = rng.choice(list(_places(holder)))
    how = rng.randrange(8)
    if how == 0 and parent is not holder:
        del parent[key]
    elif how == 1 and isinstance(parent, list):
        parent.append(parent[key])
    elif how == 1:
        parent["extra"] = odd
    else:
        parent[key] = [parent[key]] if how == 2 else odd
    return holder[0]


def _document(tree, rng, odd):
    return json.dumps(_changed(tree, rng, _MARK)).replace(f'"{_MARK}"', rng.choice(odd)).encode()


def _lines(data, rng):
    lines = data.splitlines()
    at = rng.randrange(len(lines))
    lines[at] = _document(json.loads(lines[at]), rng, ODD_JSON)
    return b"\n".join(lines)


def _cells(data, rng):
    rows = [line.split(",") for line in data.decode().splitlines()]
    row = rng.choice(rows)
    at = rng.randrange(len(row))
    row[at : at + rng.choice((0, 1, 1, 1, 2))] = [rng.choice(ODD_CELLS)]
    return "\n".join(map(",".join, rows)).encode()


def _columns(data, rng):
    table = pq.read_table(pa.BufferReader(data))
    at, count = rng.randrange(table.num_columns), len(table)
    name, cells = table.column_names[at], table.column(at).to_pylist()
    odd = rng.choice((None, -1, 2**62, 0.5, np.nan, np.inf, "x", b"\xff", True, [], [None], [1.5]))
    columns = [pa.array([odd] * count), pa.array([{"x": 1}] * count)]
    columns.append(pa.array([2**62] * count, pa.timestamp("s")))
    cells[rng.randrange(count)] = odd
    with contextlib.suppress(pa.ArrowException, OverflowError):
        columns += [pa.array(cells, table.column(at).type)] * 3
    tables = [table.set_column(at, name, column) for column in columns]
    tables += [table.remove_column(at), table.append_column(name, table.column(at))]
    tables.append(rng.choice((table[:0], table[1:], pa.concat_tables([table, table]))))
    stream = io.BytesIO()
    try:
        pq.write_table(rng.choice(tables), stream)
    except pa.ArrowException:
        return data
    return stream.getvalue()


def _arrays(data, rng):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([name for name in members if name.endswith(".npy")])
    array, stream = np.load(io.BytesIO(members[name])), io.BytesIO()
    odd = rng.choice((np.nan, np.inf, -1, 1e300, 2**63, "x", b"\xff", 1j, True, None))
    reshaped = (array[:0], array[1:], array[None], array.T, array.ravel()) if array.ndim else ()
    np.save(stream, rng.choice((*[np.full(array.shape, odd)] * 3, np.array(odd), *reshaped)))
    huge = members[name].replace(b"'shape': (", b"'shape': (9999999999,").replace(b" " * 11, b"", 1)
    members[name] = rng.choice(
        (*[stream.getvalue()] * 3, *[damaged_bytes(members[name], rng)] * 2, huge, None)
    )
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", rng.choice((0, zipfile.ZIP_DEFLATED))) as archive:
        for key, content in members.items():
            if content is not None:
                archive.writestr(zipfile.ZipInfo(key), content, archive.compression)
    return stream.getvalue()


def _message(data, rng):
    array = [rng.choice(("<f4", "O", "U0", "(9,)f4", ",", 3)), rng.choice(([-1], [2**40], 1)), b""]
    values = (None, -1, 2**63, np.nan, "x", b"x", [], {}, ["Task", {}], ["dict", [[[], 1]]])
    odd = rng.choice((*values, *[msgpack.ExtType(1, msgpack.packb(array))] * 3))
    return msgpack.packb(_changed(msgpack.unpackb(data), rng, odd))


_STRUCTURES = {
    ".yaml": lambda data, rng: _document(yaml.safe_load(data), rng, ODD_JSON + ODD_YAML),
    ".json": lambda data, rng: _document(json.loads(data), rng, ODD_JSON),
    ".jsonl": _lines,
    ".csv": _cells,
    ".parquet": _columns,
    ".npz": _arrays,
    ".msgpack": _message,
}


@pytest.fixture(scope="session")
def mutate():
    def damaged(data, suffix, rng, *, keep_structure=()):
        if suffix in _STRUCTURES and suffix not in keep_structure and rng.random() < 0.6:
            return _STRUCTURES[suffix](data, rng)
        return damaged_bytes(data, rng)

    return damaged
