"""`concat.context`: puts the examples that are stored just before each one in front of it.

They are looked up in the source's index, so a row is the same in any window. Each goes through the
stages of any example, with the noise that it has itself in that pass.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from seqfeed_service.batching.concat import as_one_sequence, join, labels_of, length_limits
from seqfeed_service.batching.draw import Visits
from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows, stacked
from seqfeed_service.fields.edits import plan_edits
from seqfeed_service.fields.limits import measured
from seqfeed_service.job.schema import Concat
from seqfeed_service.util.arrays import Ints, offsets_of, order_by


def with_context(
    prepared: PreparedJob,
    visits: Visits,
    rows: Rows,
    concat: Concat,
    examples: Callable[[Visits, Drops], Rows],
    drops: Drops,
) -> Rows:
    """`rows` are what `examples` has made of `visits`.

    A context grows backwards by one example at a time. It ends at one that has another label, that
    there is no room for, or that was dropped, so it never joins text that did not stand together.
    """
    fields, index = prepared.sources[visits.source].fields, visits.listed_in
    kept = visits.kept[np.searchsorted(visits.draw_order, rows.draw_order)]
    labels = labels_of(rows, np.arange(len(rows)), concat.same) if concat.same else None
    limits = length_limits(fields, rows, concat)
    room = {name: limit - rows.lengths[name] for name, limit in limits.items()}
    growing = np.arange(len(rows))
    members, owners = [rows], [growing]
    for distance in range(1, concat.context + 1):
        growing = growing[kept[growing] >= distance]
        growing = growing[index.ids(kept[growing] - distance) == rows.ids[growing] - distance]
        if not len(growing):
            break
        wanted = kept[growing] - distance, rows.passes[growing], rows.draw_order[growing]
        # What is dropped of them is counted when they are drawn themselves.
        earlier = examples(Visits(visits.source, index, *wanted), Drops(prepared.job))
        if not len(earlier):
            break
        growing = np.searchsorted(rows.draw_order, earlier.draw_order)
        fits = np.ones(len(earlier), bool)
        if concat.same and labels is not None:
            fits = labels_of(earlier, np.arange(len(earlier)), concat.same) == labels[growing]
        edits = plan_edits(earlier.lengths, np.ones(len(earlier), bool), concat, fields)
        for name, left in room.items():
            left[growing] -= edits[name].total
            fits &= left[growing] >= 0
        growing = growing[fits]
        members.insert(0, earlier.take(np.flatnonzero(fits)))
        owners.insert(0, growing)
    owner = np.concatenate(owners)
    offsets = offsets_of(np.bincount(owner))
    made = join(prepared, fields, stacked(members).take(order_by(owner)), offsets, concat, drops)
    if prepared.job.evaluate and not concat.merge:
        made = replace(made, repeated=_before_last(made, measured(fields.config, made.lengths)))
    return as_one_sequence(made)  # The context is there to be attended to.


def _before_last(rows: Rows, names: list[str]) -> dict[str, Ints]:
    """Return the lengths of the contexts, which an evaluation scores in their own rows."""
    segments = rows.spelled_out()
    lasts = segments.offsets[1:] - 1
    return {name: rows.lengths[name] - segments.lengths[name][lasts] for name in names}
