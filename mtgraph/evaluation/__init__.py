"""Split data, compare models and measure their uncertainty."""
