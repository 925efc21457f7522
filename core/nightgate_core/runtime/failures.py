"""Rewrites TensorFlow's error messages for people who have never seen the model's graph."""

import re

# Where in the graph, and in TensorFlow's own source, the error arose.
_LOCATIONS = re.compile(r"\s*(\n\t \[\[|=== Source Location Trace|Stack trace for op).*", re.DOTALL)
_NODE_TAG = re.compile(r"\{\{(?:function_)?node [^}]*\}\} ?")
_ROOT_ERRORS = re.compile(r"^\d+ root error\(s\) found\.\s*\(0\) [A-Z_]+: ")
_ASSERTION = re.compile(r"assertion failed: \[(.*)\]", re.DOTALL)


def without_internals(message: str) -> str:
    """Any message that did not come from a graph is returned as it is."""
    if not _NODE_TAG.search(message):
        return message
    message = _NODE_TAG.sub("", _LOCATIONS.sub("", _ROOT_ERRORS.sub("", message))).strip()
    if assertion := _ASSERTION.fullmatch(message):
        # The author's own words, in which TensorFlow has escaped quotes and bytes as C does.
        escaped = assertion[1].replace("] [", " ").encode()
        message = (
            escaped.decode("unicode_escape", "ignore")
            .encode("latin-1", "replace")
            .decode(errors="replace")
        )
    return message
