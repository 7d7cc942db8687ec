"""What comes back after sending, and who is told: bounces, suppression and webhooks."""
