"""What the operator and the processor share: policies, errors, reports and header names."""
