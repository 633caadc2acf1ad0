"""Steps that several commands share, or that would crowd a command's module."""
