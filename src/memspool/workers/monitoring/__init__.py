"""Flower, the Prometheus metrics, and the health endpoint."""
