"""Values and decisions that all services share. No I/O, no clock, and no vocabulary of any one service."""
