"""Following an answer: its bytes are framed and judged, and `machine` decides what the caller gets."""
