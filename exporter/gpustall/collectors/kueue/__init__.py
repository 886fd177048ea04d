"""Work that Kueue has not admitted."""
