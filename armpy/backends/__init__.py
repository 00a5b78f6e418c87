"""The backend interface, the registry, and the built-in backends."""
