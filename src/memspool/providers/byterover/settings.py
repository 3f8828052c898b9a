"""ByteRover's one setting, where Hermes has it."""

from memspool.config.sources import HomeFiles, Model, parse


class ByteRoverSettings(Model):
    auto_extract: bool = True


def load_settings(files: HomeFiles) -> ByteRoverSettings:
    """The older section counts only while the provider's own is empty. They are never merged."""
    own = files.section("memory", "byterover")
    section = own if own.values else files.section("memory", "provider_config")
    return parse(ByteRoverSettings, section)
