"""All that is particular to sound: the field type "audio", and the built-in transforms on it.

`field` is the way in. It finds each clip's length with `probe`, keeps a `clips.Clip` in the cache,
and decodes slices of it with `sound`. No other package imports this one. They reach it through the
tables in `job.built_ins`, and the interface in `fields.lazy`.
"""
