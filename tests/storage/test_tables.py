import json

import numpy as np
import pyarrow as pa

from wamprobe_jax.storage.tables import write_table


def test_json_lines_hold_every_row_in_order_with_null_for_what_json_lacks(tmp_path):
    rows = 20_001  # several batches
    texts = ['a "quoted"\nline', "é", None]
    table = pa.table(
        {
            "row": np.arange(rows),
            "text": texts * (rows // 3),
            "long text": pa.array(texts * (rows // 3), pa.large_string()),
            "label": pa.array(texts * (rows // 3)).dictionary_encode(),
            "flag": [True, False, None] * (rows // 3),
            "value": np.resize(np.float32([0.25, np.nan, -np.inf]), rows),
        }
    )
    write_table(tmp_path / "rows", pa.concat_tables([table[:5], table[:0], table[5:]]))
    lines = (tmp_path / "rows.jsonl").read_text(encoding="utf-8").splitlines()
    expected = [row | {"value": None if row["row"] % 3 else 0.25} for row in table.to_pylist()]
    assert list(map(json.loads, lines)) == expected
