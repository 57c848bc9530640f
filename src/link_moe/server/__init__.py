"""`link-moe serve`: a run over HTTP, and a page to explore it."""
