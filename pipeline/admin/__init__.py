"""What an operator runs: setup, doctor, status, dead letters and compliance."""
