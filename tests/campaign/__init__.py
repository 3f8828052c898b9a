"""Agents write while processes are killed and frozen and the provider fails. A checker judges."""
