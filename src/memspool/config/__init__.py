"""Settings and profiles: what a Hermes home says, parsed once into frozen values."""
