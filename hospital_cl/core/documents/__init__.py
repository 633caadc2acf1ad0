"""The documents that commands return and print with --json, and those that are stored."""
