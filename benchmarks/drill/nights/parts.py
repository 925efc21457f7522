"""The three parts of the trainer's drill, and the tables of results."""

import itertools
import math
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.drill.nights import daily, tables
from benchmarks.drill.nights.job import Model
from benchmarks.drill.nights.stories import STORIES, Case
from benchmarks.drill.report import Tally, print_table

_NOISE_DEVIATIONS = 3


def run(options):
    cases, in_time_order = {
        "daily": (_daily, (True, False)),
        "stories": (_stories, (False,)),
        "every-night": (_every_night, (True,)),
    }[options.part]
    suited = [name for name, s in tables.SOURCES.items() if bool(s.rows_a_day) in in_time_order]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    sound, broken = Tally("Sound, and published"), Tally("Broken, and stopped")
    objections = defaultdict(Counter)
    honest = Tally("Reported loss is within noise of new rows', or worse")
    for seed, name in itertools.product(
        seeds[:1] if cases is _every_night else seeds, options.tables or suited
    ):
        with tempfile.TemporaryDirectory() as root:
            folders = (Path(root) / str(number) for number in itertools.count())
            random = np.random.default_rng([seed, *name.encode()])
            for case in cases(options, name, folders, random):
                night = case.night
                about = (
                    f"seed {seed}, version {night.result.version}: {night.result.verdict.reason}"
                )
                if not case.is_sound:
                    broken.add(case.kind, name, not night.published, about)
                    objections[case.kind].update(night.objections)
                    continue
                sound.add(case.kind, name, night.published and case.has_learned, about)
                if night.published and case.new_rows is not None:
                    honest.add(case.kind, name, *_is_honest(night, case.new_rows, seed))
    sound.show()
    if cases is _every_night:  # It has only sound nights.
        return
    broken.show()
    honest.show()
    checks = {k: ", ".join(f"{c} {n}" for c, n in v.most_common()) for k, v in objections.items()}
    print_table(["Broken", "The checks that stopped it"], checks.items())


def _is_honest(night, new_rows, seed):
    """Both figures are noisy. The reported one rests on about a tenth of the table."""
    losses, manifest = night.losses(new_rows), night.manifest
    rows = min(manifest.table.rows / 10, 150) if manifest.split.groups else manifest.table.rows / 10
    noise = losses.std() * math.sqrt(1 / len(losses) + 1 / rows)
    is_honest = night.reported_loss >= losses.mean() - _NOISE_DEVIATIONS * noise
    return is_honest, f"seed {seed}: {night.reported_loss:.4g} against {losses.mean():.4g}"


def _daily(options, name, folders, random):
    source, (days, later) = tables.SOURCES[name], tables.days_of(options.data, name, random)
    first = Model(next(folders), source.label, model=options.model, **daily.time_settings(random))
    night = first.train(*days)
    yield Case("A first night", night, new_rows=pl.concat(later[:3]))
    if not night.published:
        return
    tonight = daily.Daily(source, [*days[1:], later[0]], later[1:], random)
    for is_sound, nights in ((True, daily.sound_nights), (False, daily.broken_nights)):
        for kind, files, settings in nights(tonight):
            night = first.copy(next(folders)).train(*files, **settings)
            new_rows = pl.concat(later[1:4]) if kind == "The next day" else None
            yield Case(kind, night, is_sound, new_rows)


def _stories(options, name, folders, random):
    source = tables.SOURCES[name]

    def new_model():
        return Model(next(folders), source.label, model=options.model)

    for story in STORIES:
        yield from story(new_model, tables.shuffled(options.data, name, random), source, random)


def _every_night(options, name, folders, random):
    """Retrains every night on a window of the last 60 days."""
    days, source = tables.read(options.data, name).partition_by(tables.DAY), tables.SOURCES[name]
    model = Model(next(folders), source.label, model=options.model, time_column=tables.DAY)
    for end in range(max(options.days[0], 60), min(options.days[1], len(days))):
        yield Case("Retrained every night", model.train(pl.concat(days[end - 60 : end])))
