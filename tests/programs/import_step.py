"""Traces one TensorFlow step, saves it in each form, and prints the peaks of its records."""

import json
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

import tensorflow.compat.v1 as tf
from google.protobuf import text_format

tf.disable_eager_execution()
with tf.device("/cpu:0"):
    weights = tf.Variable(tf.random.uniform([700, 300]))
    hidden = tf.nn.relu(tf.random.uniform([500, 700]) @ weights)
with tf.device("/cpu:1"):
    loss = tf.reduce_sum(tf.square(tf.concat([hidden] * 3, 0)))
step = tf.train.AdamOptimizer().minimize(loss)

metadata = tf.RunMetadata()
with tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
    session.run(tf.global_variables_initializer())
    options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE, output_partition_graphs=True)
    session.run(step, options=options, run_metadata=metadata)

forms = {
    "binary": metadata.SerializeToString(),
    "text": str(metadata).encode(),
    "dense": text_format.MessageToBytes(
        metadata, as_one_line=True, pointy_brackets=True, use_short_repeated_primitives=True
    ),
    "step_binary": metadata.step_stats.SerializeToString(),
    "step_text": str(metadata.step_stats).encode(),
}
for name, content in forms.items():
    Path(name).write_bytes(content)

records = defaultdict(list)
for device in metadata.step_stats.dev_stats:
    for used in (used for node in device.node_stats for used in node.memory):
        name = f"{device.device.split('device:')[1].lower()} {used.allocator_name}"
        for record in used.allocation_records:
            records[name].append(record)
peaks = {
    name: max(accumulate(r.alloc_bytes for r in sorted(listed, key=lambda r: r.alloc_micros)))
    for name, listed in records.items()
}
print(json.dumps({"forms": list(forms), "peaks": peaks}))
