class UserError(Exception):
    """Something that the user can put right. Its message names the cause and the fix, and needs no traceback."""
