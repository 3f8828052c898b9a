"""The processes: a worker with its sweeper, and the supervisor of the local stack."""
