"""The loop (read, tell, ask, apply) and the life of the job that it governs."""
