# SEAM: Ledger.count_moved replaces this file.
from outhaul_publisher.ledger.ledger import Ledger

count_moved = Ledger.count_moved
