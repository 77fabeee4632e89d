"""What measures: the protocol, the runner, records, reports and the command line."""
