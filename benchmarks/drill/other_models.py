"""Sound and broken retrains of models that are not on tables, with no manifest and no labels."""

import functools

import numpy as np
import tensorflow as tf

from benchmarks.drill import graphs
from benchmarks.drill.deliveries import as_bursts, copy_in
from benchmarks.drill.graphs import Graph
from benchmarks.drill.report import Tally
from benchmarks.drill.trials import Trial, run_trials

SOUND, BROKEN = "Sound, and served", "Broken, and stopped before the switch"
_ROWS = 600


def run(seeds, ways=(SOUND, BROKEN)):
    tallies = {way: Tally(way) for way in ways}
    trials = (
        Trial(kind, way, f"seed {seed}", *(functools.partial(copy_in, g) for g in pair), *traffic)
        for seed in seeds
        for family in (_images, _texts, _tags, _recommenders)
        for way, kind, pair, traffic in family(np.random.default_rng(seed))
        if way in ways
    )
    for trial, objection in run_trials(trials):
        is_stopped = objection is not None and objection.stage != "after switching"
        is_right = objection is None if trial.way == SOUND else is_stopped
        tallies[trial.way].add(trial.kind, "Candidates", is_right, f"{trial.case}: {objection}")
    for tally in tallies.values():
        tally.show()


def _images(random):
    images = graphs.Images(random)
    old, new = images.train(), images.train()
    traffic = [as_bursts({"image": images.draw(_ROWS)[0]}, 8) for _ in range(2)]
    rolled, swapped = np.roll(range(graphs.SHAPES), 1), [1, 0, *range(2, graphs.SHAPES)]

    def model(weights, name, order=range(graphs.SHAPES), sureness=1.0, pixels=1.0):
        def outputs(image):
            if name == "embedding":
                return {name: graphs.image_features(weights, image)}
            logits = tf.gather(graphs.image_logits(weights, image * pixels), order, axis=1)
            finish = tf.nn.softmax if name == "probabilities" else tf.identity
            return {name: finish(logits * sureness)}

        return Graph(outputs, {"image": ([None, graphs.SIDE, graphs.SIDE, 1], tf.float32)})

    for way, kind, name, weights, change in (
        (SOUND, "retrained", "probabilities", new, {}),
        (SOUND, "less confident", "probabilities", new, {"sureness": 0.2}),
        (SOUND, "smaller logits", "logits", new, {"sureness": 0.2}),
        (SOUND, "retrained, with an unnamed output", "output_0", new, {}),
        (SOUND, "a retrained embedding", "embedding", new, {}),
        (BROKEN, "classes in the wrong order", "probabilities", new, {"order": rolled}),
        (BROKEN, "logits in the wrong order", "logits", new, {"order": rolled}),
        (BROKEN, "two classes swapped", "probabilities", new, {"order": swapped}),
        (BROKEN, "pixels scaled twice", "probabilities", new, {"pixels": 1 / 255}),
        (BROKEN, "untrained", "probabilities", graphs.untrained(images.shapes, random), {}),
    ):
        yield way, f"Images: {kind}", (model(old, name), model(weights, name, **change)), traffic

    probe = np.repeat(images.draw(1)[0], _ROWS, axis=0)
    probe[:, 0, 0, 0] = random.random(_ROWS)
    before = [*traffic[0][:1], *as_bursts({"image": probe}) * 2]
    pair = model(old, "probabilities"), model(new, "probabilities", sureness=-1.0)
    yield BROKEN, "Images: inverted, while only a probe calls", pair, [before, []]


def _sentences(texts):
    """Each request has a length of its own."""

    def body():
        words = texts.draw(10, texts.random.integers(4, 16))[0]
        return {"inputs": {"tokens": texts.words[words].tolist()}}

    return [[[body() for _ in range(_ROWS // 40)] for _ in range(4)] for _ in range(2)]


def _texts(random):
    texts = graphs.Texts(random)
    old, new, traffic = texts.train(tags=False), texts.train(tags=False), _sentences(texts)

    def model(vocabulary, weights, names=graphs.TOPIC_NAMES, *, samples=False):
        def outputs(tokens):
            logits = graphs.topic_logits(weights, graphs.looked_up(vocabulary, tokens))
            if samples:
                return {"next": tf.random.categorical(logits / 3, 1)[:, 0]}
            label = tf.gather(names, tf.argmax(logits, 1))
            return {"label": label, "probabilities": tf.nn.softmax(logits)}

        return Graph(outputs, {"tokens": ([None, None], tf.string)})

    for way, kind, pair in (
        (SOUND, "retrained, with a new vocabulary", (model(*old), model(*new))),
        (SOUND, "a sampling model", (model(*old, samples=True), model(*new, samples=True))),
        (BROKEN, "the old vocabulary with new weights", (model(*old), model(old[0], new[1]))),
        (BROKEN, "names in the wrong order", (model(*old), model(*new, graphs.TOPIC_NAMES[::-1]))),
    ):
        yield way, f"Text: {kind}", pair, traffic


def _tags(random):
    texts = graphs.Texts(random)
    old, new, traffic = texts.train(tags=True), texts.train(tags=True), _sentences(texts)
    usual = list(range(graphs.TAGS))
    wrong = [0, *np.roll(usual[1:], 1)]  # The commonest tag stays, so most tokens still agree.

    def model(vocabulary, weights, name, order=usual):
        def outputs(tokens):
            logits = graphs.tag_logits(weights, graphs.looked_up(vocabulary, tokens))
            logits = tf.gather(logits, order, axis=2)
            return {name: tf.argmax(logits, 2) if name == "tags" else logits}

        return Graph(outputs, {"tokens": ([None, None], tf.string)})

    for name in ("tags", "logits"):
        first = model(*old, name)
        yield SOUND, f"Text: {name} for each token", (first, model(*new, name)), traffic
        kind = f"Text: {name} for each token, in the wrong order"
        yield BROKEN, kind, (first, model(*new, name, wrong)), traffic


def _recommenders(random):
    shop = graphs.Shop(random)
    old, new = shop.train(), shop.train()

    def embedded(weights, user, *, hashes):
        """An unknown user gets some other user's tastes, or else the average ones."""
        known = tf.gather(weights[0], user % graphs.USERS)
        return (
            known if hashes else tf.where((user < graphs.USERS)[:, None], known, weights[0].mean(0))
        )

    def top(weights, first_id=0, *, is_personal=True):
        def outputs(user, k):
            tastes = embedded(weights, user if is_personal else 0 * user, hashes=False)
            scores, places = tf.math.top_k(tf.matmul(tastes, weights[1], transpose_b=True), k)
            return {"items": places + first_id, "scores": scores}

        return Graph(outputs, {"user": ([None], tf.int64), "k": ([], tf.int32)})

    def score(weights, sign=1.0, *, hashes=True):
        def outputs(user, item):
            products = embedded(weights, user, hashes=hashes) * tf.gather(weights[1], item)
            return {"score": sign * tf.reduce_sum(products, axis=1)}

        return Graph(outputs, {"user": ([None], tf.int64), "item": ([None], tf.int64)})

    def asking():
        users, ks = random.integers(graphs.USERS, size=(4, 30)), random.integers(3, 20, (4, 30))
        return [
            [{"inputs": {"user": [user], "k": k}} for user, k in zip(*burst, strict=True)]
            for burst in zip(users.tolist(), ks.tolist(), strict=True)
        ]

    def pairs(first_user, items=graphs.ITEMS):
        users = first_user + random.integers(graphs.USERS, size=2 * _ROWS)
        return as_bursts({"user": users, "item": random.integers(items, size=len(users))})

    lists, scores = [asking(), asking()], [pairs(0), pairs(0)]
    unknown = [pairs(0), pairs(graphs.USERS, items=1)]
    for way, kind, pair, traffic in (
        (SOUND, "retrained top k", (top(old), top(new)), lists),
        (SOUND, "a new catalogue of ids", (top(old), top(new, 9_000_000)), lists),
        (SOUND, "retrained scores", (score(old), score(new)), scores),
        (SOUND, "unknown users share one answer", (score(old), score(new, hashes=False)), unknown),
        (BROKEN, "one top k for all, as k varies", (top(old), top(new, is_personal=False)), lists),
        (BROKEN, "inverted scores", (score(old), score(new, -1.0)), scores),
    ):
        yield way, f"Two towers: {kind}", pair, traffic
