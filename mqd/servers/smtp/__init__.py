"""This package is the SMTP server, through which apps submit mail and remote servers return bounces."""
