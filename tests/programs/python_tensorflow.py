"""The package with TensorFlow. Prints what it answered, beside references."""

import contextlib
import io
import json
import sys

import memhook
import numpy
import tensorflow as tf
from memhook import profile

MIB = 1 << 20
keras = tf.keras


class Transient(keras.Model):
    mib = 1

    def call(self, image):
        return tf.fill([self.mib * MIB // 4], 1.0)[0] + image


class Pair(tf.Module):
    def __call__(self, left, right):
        seen.append([int(tf.size(left)), int(tf.size(right))])


def inference():
    model, one, two = Transient(), tf.ones([1, 1]), numpy.ones([1, 2], "float32")
    model(one)
    model.mib = 512
    result = memhook.profile_memory(model, one)
    for data in ({"right": two, "left": one}, (one, two)):
        memhook.profile_memory(Pair(), data)
    left, right = keras.Input([1], name="left"), keras.Input([2], name="right")
    joined = keras.layers.Dense(5)(keras.layers.Concatenate()([left, right]))
    memhook.profile_memory(keras.Model([left, right], joined), (one, two))
    named = keras.Model({"left": left, "right": right}, joined)
    memhook.profile_memory(named, {"left": one, "right": two})
    memhook.profile_memory(tf.function(lambda a, b: a + b), (one, two))
    with memhook.run_stats() as run:
        named({"left": one, "right": tf.constant(two)})
    summary = memhook.profile_helper([run], named, (one, two), "keras")
    assert "torch" not in sys.modules
    return {"result": result, "seen": seen, "summary": summary}


def printed_by(function, *arguments, **options):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        with contextlib.redirect_stderr(io.StringIO()) as err:
            try:
                status = function(*arguments, **options)
            except ValueError as error:
                status = str(error)
    return [status, out.getvalue(), err.getvalue()]


def saved():
    model = keras.Sequential([keras.Input([224, 224, 3]), keras.layers.Conv2D(2, 3)])
    active = keras.Sequential([keras.Input([224, 224, 3]), keras.layers.Lambda(lambda x: x * 2)])
    for suffix in ("keras", "h5"):
        model.save(f"model.{suffix}")
        active.save(f"lambda.{suffix}")
    model.save_weights("only.weights.h5")
    model.export("exported", verbose=False)
    lines = [
        *"model.keras model.h5 exported lambda.keras lambda.h5 only.weights.h5 .".split(),
        "lambda.keras --allow-pickle",
        "model.keras --input-shape 1x5",
    ]
    results = {}
    for line in lines:
        sys.argv[1:] = ["--framework", "tensorflow", "--model_path", *line.split()]
        results[line] = printed_by(profile.main)
    return results


def traced():
    v1 = tf.compat.v1
    metadata = v1.RunMetadata()
    empty = printed_by(memhook.peak_memory, metadata)
    with v1.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as run:
        with tf.device("/cpu:0"):
            small = tf.reduce_sum(tf.random.uniform([500, 500], name="small"))
        with tf.device("/cpu:1"):
            large = tf.reduce_sum(tf.random.uniform([1000, 1000], name="large")) + small
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        run.run(large, options=options, run_metadata=metadata)
    references = {}
    for device in metadata.step_stats.dev_stats:
        uses = [use for node in device.node_stats for use in node.memory]
        records = [record for use in uses for record in use.allocation_records]
        records.sort(key=lambda record: record.alloc_micros)
        totals = numpy.cumsum([record.alloc_bytes for record in records])
        references["/cpu:" + device.device[-1]] = int(totals.max())
    show = memhook.print_memory_timeline
    results = {
        "peaks": memhook.peak_memory(metadata),
        "references": references,
        "empty": empty,
        "fullest": printed_by(show, metadata, ignore_less_than_bytes=1000),
        "chosen": printed_by(show, metadata, "/device:CPU:0"),
        "unknown": printed_by(show, metadata, "/cpu:7"),
        "no_gpu": printed_by(show, metadata, gpu_only=True),
    }
    # A GPU with two allocators, whose peaks fall at different times.
    node = metadata.step_stats.dev_stats.add(device="/device:GPU:0").node_stats.add(node_name="n")
    start = metadata.step_stats.dev_stats[0].node_stats[0].all_start_micros
    for name, deltas in (("a", {1: 100, 3: -100}), ("b", {2: 30, 4: 50})):
        use = node.memory.add(allocator_name=name)
        for micros, size in deltas.items():
            use.allocation_records.add(alloc_micros=start + micros, alloc_bytes=size)
    return results | {"gpu": printed_by(show, metadata, gpu_only=True)}


seen = []
print(json.dumps({case: globals()[case]() for case in sys.argv[1:]}))
