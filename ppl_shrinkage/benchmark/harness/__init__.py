"""The benchmark's methods, and the code that runs them on splits and summarises the scores."""
