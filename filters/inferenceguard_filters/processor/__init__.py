"""The processor as a program: start-up, shutdown, and the link to the control plane."""
