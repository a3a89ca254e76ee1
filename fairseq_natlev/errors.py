"""The one error type for faults that the user can mend."""


class NatlevError(ValueError):
    """Bad input or a refused flag. Commands print it as one line, without a traceback."""


def flag(field_name: str) -> str:
    """The command-line spelling of a configuration field."""
    return "--" + field_name.replace("_", "-")
