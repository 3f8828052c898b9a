"""What agents have said: events, sessions, entries, and tombstones for what was forgotten."""
