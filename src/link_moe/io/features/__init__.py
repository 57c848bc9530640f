"""From a table of node features to a matrix: `cells` reads it, `header` finds its columns, `columns` encodes them."""
