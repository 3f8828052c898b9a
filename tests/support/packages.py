"""Makes a provider look installed, as another package's."""


def register_provider(directory, name, target):
    """It is then known to any Python with `directory`, and the module of `target`, on its path."""
    info = directory / f"memspool_{name}-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: memspool-{name}\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[memspool.providers]\n{name} = {target}\n")
