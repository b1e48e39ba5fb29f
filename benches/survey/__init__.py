"""Times products that are drawn from a seed through Rust, candle and Python, each against its own peer."""
