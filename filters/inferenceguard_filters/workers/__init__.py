"""The pool of processes that count prompts."""
