"""Files and Python objects in, results out.

    file -> Cells -> Table -> LinkTable -> IdPairs -> Dataset

What a file plainly says is followed. What is in doubt is refused, with the flag that settles it.
"""
