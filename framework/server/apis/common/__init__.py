"""What the translations share."""
