"""One module per subcommand, with `configure(parser)` and `execute(arguments)`. Its docstring is its help.

All of them load for every command, so each imports what is slow inside `execute`.
"""
