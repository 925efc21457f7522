"""The usual recipe: Flask, gunicorn's default worker and `tf.saved_model.load`."""

import tensorflow as tf
from fastest_call import NUMBERS, SPEC, TEXTS
from flask import Flask, request

app = Flask(__name__)
model = tf.saved_model.load(SPEC["path"])
serve = model.signatures["serving_default"]


@app.post("/inference")
def predict():
    body = request.get_json(force=True)
    given = body.get("instances") or body["inputs"]
    if not TEXTS:
        return {"predictions": serve(x=tf.constant(given, tf.float32))["y"].numpy().tolist()}
    if "instances" in body:
        given = {name: [row[name] for row in given] for name in (*NUMBERS, *TEXTS)}
    numbers = {name: tf.constant(given[name], tf.float32) for name in NUMBERS}
    outputs = serve(**numbers, **{name: tf.constant(given[name]) for name in TEXTS})
    pairs = zip(outputs["class"].numpy(), outputs["probabilities"].numpy().tolist(), strict=True)
    return {"predictions": [{"class": c.decode(), "probabilities": p} for c, p in pairs]}
