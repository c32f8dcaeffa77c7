"""What `outhaul demo` needs to run on one machine: real programs, and real servers on loopback."""
