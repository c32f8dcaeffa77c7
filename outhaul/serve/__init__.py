"""`outhaul serve`: a head for every run at a state URL that has none."""
