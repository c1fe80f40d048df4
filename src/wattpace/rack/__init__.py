"""The sprinting game: workloads, mechanisms, privacy, learners, solvers, simulator."""
