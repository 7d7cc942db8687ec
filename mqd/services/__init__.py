"""Small services that several packages share: keys, disk space, memory and periodic tasks."""
