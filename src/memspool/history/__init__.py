"""Import, export, switch, forget and prune."""
