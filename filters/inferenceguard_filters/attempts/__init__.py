"""One attempt at a request, whatever carries it: its admission, its books, and what attempts share."""
