"""What models are run on: the user's data, or made-up inputs."""
