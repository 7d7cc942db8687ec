"""This package sets up and checks an installation: `mqd init`, `mqd check` and `mqd unit`."""
