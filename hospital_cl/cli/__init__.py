"""Typer commands: parse, call one workflow, show its document."""
