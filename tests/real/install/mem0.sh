# Memspool with its mem0 extra, twice: beside Hermes and the mem0ai it pins, and with a later one.
python_env "$1/2.0.10" --compile-bytecode '.[mem0]' hermes-agent==0.19.0 mem0ai==2.0.10
python_env "$1/2.2.1" --compile-bytecode '.[mem0]' mem0ai==2.2.1
