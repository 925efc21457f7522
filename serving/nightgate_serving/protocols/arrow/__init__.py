"""Tables in Arrow's IPC stream format, as the body and the answer of `:predict`.

`columns`, `requests` and `answers` import pyarrow, which takes time and memory, so a worker imports
them only when the first such request comes.
"""

MEDIA_TYPE = b"application/vnd.apache.arrow.stream"
