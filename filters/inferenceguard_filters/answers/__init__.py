"""Reading an answer: bytes become events, events become one normalised view, and detectors judge that view."""
