"""From a file, as people save it, to a frame of its cells with the types that the file has."""
