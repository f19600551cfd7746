"""What known answers catch, and what agreement catches, on real engines."""
