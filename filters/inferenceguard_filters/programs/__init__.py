"""What every program of ours needs: its command line, its ports and its children."""
