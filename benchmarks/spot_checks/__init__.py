"""How many checked answers it takes to name a bad replica. See README.md."""
