"""ByteRover's one setting, where Hermes has it."""

from memspool.config.sources import HomeFiles, Model, parse


class ByteRoverSettings(Model):
    """Whether events are curated without being asked."""

    auto_extract: bool = True


def load_settings(files: HomeFiles) -> ByteRoverSettings:
    """Read the provider's own section or, only while that is empty, the older one."""
    own = files.section("memory", "byterover")
    section = own if own.values else files.section("memory", "provider_config")
    given = files.provider_settings("byterover", ByteRoverSettings.model_fields)
    return parse(ByteRoverSettings, section, given)
