"""The worker process, the local stack that supervises one, and their monitoring."""
