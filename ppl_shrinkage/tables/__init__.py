"""From a file, a frame or an array to the network's inputs."""
