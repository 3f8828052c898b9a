# The client library that Hermes's own adapter pins. Honcho's server is not published as a package.
uv pip install --quiet --python "$(command -v python)" --target "$1/sdk" --no-deps honcho-ai==2.2.0
