"""Models that share strength between real-valued targets or tasks."""
