"""The front doors of `halidepy/auto`: schedules that write themselves, and gradients."""
