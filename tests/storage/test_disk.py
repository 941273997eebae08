import os
from pathlib import Path

import pyarrow as pa

from etl.storage import disk


def test_an_append_finishes_a_short_write(monkeypatch):
    monkeypatch.setattr(os, "writev", lambda descriptor, parts: os.write(descriptor, b"".join(parts)[:3]))
    disk.append("file", b"ab", pa.py_buffer(b"cdef"))
    disk.append("file", b"ghijk")
    assert Path("file").read_bytes() == b"abcdefghijk"
