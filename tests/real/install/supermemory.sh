# The vendor's client for API v5, and the earlier one that Hermes's own adapter pins.
python_env "$1/5.0.1" supermemory==5.0.1
python_env "$1/3.50.0" supermemory==3.50.0
