"""This package serves users' jobs by the beanstalkd protocol. It has no login, and no way to reach mail."""
