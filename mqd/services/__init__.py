"""This package has small services that others share: keys, disk space, memory and periodic tasks."""
