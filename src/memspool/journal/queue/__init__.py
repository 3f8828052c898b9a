"""The queue: jobs and their transitions, streams and leases, limits, and the circuit breaker."""
