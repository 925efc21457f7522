import polars as pl
import pytest

from nightgate_training.tables import ReadOptions, open_table


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read():
    """The whole table by column, with the kinds that are inferred unless `columns` says."""

    def read(*sources, columns=None, **options):
        table = open_table(sources, ReadOptions(**options))
        columns = columns or table.infer(keep_all=True).columns
        return pl.concat(table.batches(columns)).to_dict(as_series=False)

    return read
