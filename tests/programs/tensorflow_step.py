"""Runs one traced step, and prints what TensorFlow says that each node allocated."""

import json

import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
size = tf.placeholder(tf.int32, [])
left = tf.fill([size, 1000], 1.0, name="left")
right = tf.random.uniform([size, 1000], name="right")
total = tf.reduce_sum(tf.concat([left, right, left], 0, name="joined"))
config = tf.ConfigProto(inter_op_parallelism_threads=1)
config.graph_options.rewrite_options.disable_meta_optimizer = True
metadata, options = tf.RunMetadata(), tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
with tf.Session(config=config) as session:
    session.run(total, {size: 2048}, options=options, run_metadata=metadata)
records = [
    (record.alloc_micros, record.alloc_bytes, node.node_name)
    for device in metadata.step_stats.dev_stats
    for node in device.node_stats
    for memory in node.memory
    for record in memory.allocation_records
]
print(json.dumps(sorted(records)))
