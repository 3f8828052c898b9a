# RetainDB's server has no package to install. Its tests need only Hermes, which `run` installs.
