"""The processor as a program: start-up, the link to the control plane, metrics and logs."""
