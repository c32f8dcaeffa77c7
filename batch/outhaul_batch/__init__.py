"""Getting machines: fleets of workers, the scaling rule and deployment templates."""
