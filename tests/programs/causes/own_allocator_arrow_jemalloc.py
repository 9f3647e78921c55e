# pyarrow reads a Parquet file into its built-in jemalloc, which maps extents of its own. Nothing
# leaks. Right answer: those extents, which hold a 128 MiB table; ARROW_DEFAULT_MEMORY_POOL=system,
# the twin's setting, shows its blocks. After https://github.com/apache/arrow/issues/45236
import json
import os
import sys
import tempfile
import time

os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system" if sys.argv[1] == "healthy" else "jemalloc"

import pyarrow
import pyarrow.parquet


def writable_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[5]) * os.sysconf("SC_PAGE_SIZE")


before = writable_bytes()
with tempfile.TemporaryFile() as file:
    group = pyarrow.table({name: pyarrow.repeat(1.5, 1 << 17) for name in "abcd"})
    pyarrow.parquet.write_table(pyarrow.concat_tables([group] * 32), file, row_group_size=1 << 17)
    reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
    table = reader.read(use_threads=False)  # guilty
time.sleep(1)
pool = pyarrow.default_memory_pool()
print(pool.backend_name, "holds blocks of", pool.bytes_allocated(), "bytes")
print(json.dumps({"bytes": 0 if pool.backend_name == "system" else writable_bytes() - before}))
