"""Compares tools with those of Hermes's own adapters."""


def shapes(schemas):
    """Each tool's parameters, without the words that describe them."""
    return {
        schema["name"]: (
            {
                name: (field["type"], field.get("enum"))
                for name, field in schema["parameters"]["properties"].items()
            },
            schema["parameters"].get("required", []),
        )
        for schema in schemas
    }
