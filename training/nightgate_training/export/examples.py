"""The part of an exported graph that turns serialized `tf.Example`s into columns."""

import tensorflow as tf

from nightgate_core.data.schema import Column
from nightgate_training.networks.optimizers import Tensor


def parse_examples(serialized: Tensor, columns: tuple[Column, ...]) -> dict[str, Tensor]:
    """Each column's cells, in which an absent feature is a missing value.

    `tf.io.parse_example` would refuse `2` for a number where it takes `2.0`, so this decodes the
    messages itself.
    """
    _, (features,) = _decode(serialized, "Example", features=tf.string)
    _, (entries,) = _decode(features[:, 0], "Features", feature=tf.string)
    _, (keys, values) = _decode(entries, "Features.FeatureEntry", key=tf.string, value=tf.string)
    is_named = tf.equal(keys, [column.name for column in columns])  # [rows, entries, columns]
    found = tf.gather(values[..., 0], tf.argmax(is_named, axis=1), batch_dims=1)
    found = tf.where(tf.reduce_any(is_named, axis=1), found, "")
    lists = dict.fromkeys(("float_list", "int64_list", "bytes_list"), tf.string)
    groups: dict[tuple[bool, int | None], list[int]] = {}
    for place, column in enumerate(columns):
        groups.setdefault((column.kind == "number", column.width), []).append(place)
    parsed = {}
    for (is_number, width), places in groups.items():
        _, kinds = _decode(tf.gather(found, places, axis=1), "Feature", **lists)
        cells = _cells([kind[..., 0] for kind in kinds], is_number, width or 1)
        for place, cell in zip(places, tf.unstack(cells, len(places), axis=1), strict=True):
            parsed[columns[place].name] = cell if width else cell[:, 0]
    return parsed


def _cells(lists: list[Tensor], is_number: bool, width: int) -> Tensor:
    """As [rows, columns, width]."""
    float_count, (floats,) = _decode(lists[0], "FloatList", value=tf.float32)
    integer_count, (integers,) = _decode(lists[1], "Int64List", value=tf.int64)
    text_count, (texts,) = _decode(lists[2], "BytesList", value=tf.string)
    count = float_count + integer_count + text_count
    is_sound = tf.reduce_all(tf.equal(count, 0) | tf.equal(count, width))
    with tf.control_dependencies([tf.Assert(is_sound, [f"A feature needs {width} value(s)."])]):
        if is_number:
            cells = tf.strings.to_number(tf.where(tf.equal(texts, ""), "nan", texts))
            integers = tf.cast(integers, tf.float32)
        else:
            cells, integers = texts, tf.as_string(integers)
            floats = tf.strings.regex_replace(tf.as_string(floats), r"\.?0*$", "")
        cells = tf.where(float_count > 0, floats, tf.where(integer_count > 0, integers, cells))
    return tf.broadcast_to(cells, tf.concat([tf.shape(count)[:2], [width]], 0))


def _decode(messages: Tensor, kind: str, **fields: Tensor) -> Tensor:
    return tf.io.decode_proto(messages, f"tensorflow.{kind}", list(fields), list(fields.values()))
