"""Order, credit and work assignment: a state machine, and a socket loop around it."""
