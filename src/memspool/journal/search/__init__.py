"""The full-text index over passages of events."""
