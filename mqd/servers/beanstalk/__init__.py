"""The beanstalkd protocol, as a door onto users' jobs. It has no way to reach mail."""
