"""Declares Memspool's panel in the dashboard of later Hermes releases. 0.19 has no such panel."""

from importlib import import_module

hermes = import_module("plugins.memory.config_schema")  # only Hermes loads this file

if hasattr(hermes, "STORAGE_PROVIDER"):
    from memspool.hermes.panel import FIELDS

    CONFIG_SCHEMA = hermes.ProviderConfigSchema(
        name="memspool",
        label="Memspool",
        storage=hermes.STORAGE_PROVIDER,
        fields=tuple(hermes.ProviderField(key, *FIELDS[key], inline=True) for key in FIELDS),
    )
