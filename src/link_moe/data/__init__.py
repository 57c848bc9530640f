"""From a user's files to a `Split`, and from a `Split` to batches."""
