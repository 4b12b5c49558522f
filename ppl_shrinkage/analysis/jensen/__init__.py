"""The Jensen gap of dropout."""
