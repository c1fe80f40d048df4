"""What runs as a service: the rack's coordinator and agents, and the transport that they share."""
