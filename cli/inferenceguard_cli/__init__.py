"""The `inferenceguard` command and its tools. Each tool is a folder, whose `command.py` has its flags and its help."""
