"""What a Processor tells of itself: its log, its counters, /healthz and /metrics, and its own troubles."""
