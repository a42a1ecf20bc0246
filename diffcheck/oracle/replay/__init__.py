"""The statistical oracle: a computation is replayed in float64, with jitter for its rounding."""
