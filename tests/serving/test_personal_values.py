"""A table whose columns, and even whose classes, are email addresses."""

import numpy as np
import polars as pl

from tests.support.command import eventually, nightgate
from tests.support.hook import Hook
from tests.support.server import Server


def test_no_address_reaches_a_page_a_log_a_webhook_or_the_warm_up_rows(tmp_path):
    random, base = np.random.default_rng(0), tmp_path / "m"
    fee, senders = random.normal(size=2000), [f"sender{n}@corp.example" for n in range(6)]
    desk = np.where(random.logistic(2 * fee) > 0, "sales@corp.example", "help@corp.example")
    table = {"fee": fee, "source": random.choice(senders, 2000), "desk": desk}
    pl.DataFrame(table).write_csv(file := tmp_path / "table.csv")
    with Hook() as hook:
        flags = ("--label=desk", "--model=linear", "--export", base, "--webhook", hook.url)
        nightgate("train", file, *flags)
        with Server(base, "--webhook", hook.url) as server:

            def has_drifted():
                rows = [{"fee": fee, "source": senders[0]} for fee in random.normal(2, size=300)]
                assert server.predict("m", rows)[0]["class"].endswith("@corp.example")
                return any(post.get("kind") == "drift" for post in hook.posts)

            eventually(has_drifted, 60)
            pages = [server.get(path).text for path in ("/", "/metrics", "/v1/models/m/sanity")]
            row = server.sanity("m")["example_row"]
            assert row["source"] is None and server.predict("m", [row])
            assert "@corp" not in "".join([*pages, server.log, str(hook.posts)])
    assert b"@corp" not in (base / "1/assets.extra/tf_serving_warmup_requests").read_bytes()
