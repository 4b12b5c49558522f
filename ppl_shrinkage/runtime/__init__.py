"""What runs JAX programs: compilation, devices, parallel jobs and random numbers."""
