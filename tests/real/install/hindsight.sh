# The server cannot start with openai 3. hindsight-all is only for stock Hermes's embedded mode; its
# dependencies would bring in PyTorch, for models that the tests replace.
python_env "$1" --compile-bytecode 'hindsight-api-slim[embedded-db]==1.2.0' 'openai<3' \
  hindsight-embed==1.1.0 hindsight-client==0.6.1
python_env "$1" --no-deps hindsight-all==1.1.0

if [[ ! -x $1/postgres/bin/initdb ]]; then
  command -v micromamba >/dev/null ||
    { echo "Hindsight's tests need micromamba on PATH, to install PostgreSQL." >&2 && exit 1; }
  micromamba create --quiet --yes --prefix "$1/postgres" --override-channels -c conda-forge \
    postgresql=18 pgvector=0.8
fi
