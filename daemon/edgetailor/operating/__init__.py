"""What operators and their tools talk to."""
