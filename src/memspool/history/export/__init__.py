"""The export: its format, writing one, and restoring one."""
