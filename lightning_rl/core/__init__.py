"""What every algorithm stands on: the base class, loop, ranks, metrics and evaluation."""
