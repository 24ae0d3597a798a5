"""The trainer, with its samplers, optimizers, schedules and checkpoints."""
