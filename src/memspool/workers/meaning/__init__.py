"""A worker's part in recall: it indexes in the background, and answers questions by meaning."""
