"""What a fit says: scores and plots."""
