"""Tables in, answers in original units out."""
