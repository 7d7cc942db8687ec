"""The SQL for what comes back after sending: reports, suppressed addresses, and events for webhooks."""
