"""Counting a prompt's tokens."""
