# Memspool with its memori extra, beside Hermes and the vendor's plugin for it.
python_env "$1" -e '.[memori]' hermes-agent==0.19.0 hermes-memori==0.1.8 memori==3.3.6
