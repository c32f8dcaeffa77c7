"""`outhaul doctor`: whether a publish would work, found out without publishing."""
