"""The `vlmshield` command, and the only place where the services are wired together."""
