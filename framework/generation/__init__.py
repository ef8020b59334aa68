"""Jobs, their scheduler and their memory; samplers, constraints and speculation."""
