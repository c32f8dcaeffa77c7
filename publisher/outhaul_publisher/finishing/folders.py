# SEAM: finish.tidy_up replaces this file.
from outhaul_publisher.finishing.finish import make_folders as make_folders
