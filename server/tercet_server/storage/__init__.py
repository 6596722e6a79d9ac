"""SQL, the record of everything."""
