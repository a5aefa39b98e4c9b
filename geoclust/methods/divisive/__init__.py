"""DIVCLUS-T and C-DIVCLUS-T: divisive clustering by binary splits on single columns."""
