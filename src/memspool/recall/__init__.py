"""The fast path: the recall cache, the history search, and the context made of both."""
