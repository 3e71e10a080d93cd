"""`seqfeed init`, which looks at a user's files and writes a first job for them.

This is the only package that guesses. Each guess becomes an explicit key of the job, with a comment
that says what was assumed, so nothing else has to guess again. `drafting` takes these steps:

1. `corpora` sorts the files into sources by their names.
2. `layout` finds how each source is read, and `sample` reads its first records.
3. `conversations`, `speech` and `texts` choose fields for the columns that those records have.
4. `mixing` lets large sources stream. `trial` runs the draft, and `limits` fits it to the lengths.
5. `trial` runs it once more, and only then `writing` puts it on disk.
"""
