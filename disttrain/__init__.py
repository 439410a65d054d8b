"""The job, its status and restart rules, the command line and the local runner."""
