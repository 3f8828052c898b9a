# The OpenViking server. Memspool itself needs none of its code.
python_env "$1" openviking==0.5.2
