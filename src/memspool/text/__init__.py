"""Plain functions on text, shared by the client, the journal and the providers."""
