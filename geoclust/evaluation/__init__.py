"""From labels to scores, profiles and the choice of k."""
