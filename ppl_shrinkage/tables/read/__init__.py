"""Reading tables as people save them. What cannot be read for sure is refused, with a remedy."""
