"""The local stack: a supervisor that runs one worker and a private Redis."""
