"""Work that started and then failed, or keeps failing."""
