# Arrow's mimalloc maps an arena at its first use, on a line that keeps only a few bytes.
import json
import sys
import time

import pyarrow
import pyarrow.compute

header = pyarrow.array([1, 2, 3])
column = pyarrow.repeat(1.0, 1 << 19)
results = []
for step in range(60):
    results.append(pyarrow.compute.add(column, step))  # guilty
    if sys.argv[1] == "healthy":
        results.clear()
    time.sleep(0.02)
print(json.dumps({"bytes": pyarrow.total_allocated_bytes()}))
