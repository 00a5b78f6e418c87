"""Every error that a user can cause."""


class ArmpyError(Exception):
    """The base of all armpy errors."""


class GraphError(ArmpyError):
    """A tensor, layer or network is not valid."""


class ParseError(ArmpyError):
    """A file is not a valid model."""


class UnsupportedError(ArmpyError):
    """A valid model needs something that the parser or the chosen backends lack."""


class BackendError(ArmpyError):
    """A backend or plugin is unknown, unavailable, misconfigured or broken."""


class RunError(ArmpyError):
    """An inference was given the wrong arrays, or met a value such as an index out of range."""
