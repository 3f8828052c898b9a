# Hermes without Memspool, with the client libraries that its own adapters pin.
python_env "$1" hermes-agent==0.19.0 hindsight-client==0.6.1 mem0ai==2.0.10
