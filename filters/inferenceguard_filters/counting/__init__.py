"""Tokenizers and chat templates: how many tokens a prompt has, or can have at most."""
