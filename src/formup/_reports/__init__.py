"""Turns runs and graphs into documents: pages, pictures and JUnit XML."""
