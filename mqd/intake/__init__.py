"""Takes a submission from any server through its checks to its commit."""
