"""Users' job queues, on the journal and the scheduler that mail uses."""
