"""What the report shows of actions and cells."""
