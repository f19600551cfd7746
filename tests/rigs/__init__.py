"""Real programs and scripted stand-ins that tests start and stop."""
