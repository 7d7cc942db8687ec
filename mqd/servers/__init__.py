"""The ways in: HTTP, SMTP, beanstalk and the drop folder. Each only translates its protocol."""
