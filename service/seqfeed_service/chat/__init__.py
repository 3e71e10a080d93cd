"""Turns conversations into text, and finds the spans of it that a model is trained on.

`turns` reads a record's conversation, `loading` finds the template, and `template` renders as
transformers does. `answers` finds the answers in that text, with what `probes` has learned of the
template. `renderer` joins these for one field. A field then turns the spans into a mask of tokens.
"""
