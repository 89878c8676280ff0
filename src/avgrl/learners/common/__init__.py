"""The learner protocol, presets, and the data structures and solvers that learners share."""
