"""What a job's `[fields]` mean: how a column of raw values becomes a field of one source.

`encoder` makes one field, and `source_fields` makes all of them and finds the bad records. The rest
are rules that preparing and batching must apply alike, such as length limits. `lazy` is the
interface of fields that are decoded only when a batch needs them.
"""
