# SEAM: finish.tidy_up replaces this file.
from outhaul_publisher.finishing.finish import warn_of_missing_checksums as warn_of_missing_checksums
