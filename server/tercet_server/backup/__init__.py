"""Backups and tenants' exports: one file format, which reads into either database."""
