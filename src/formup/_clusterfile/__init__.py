"""The front end for `formup.yaml`: reads it, and compiles it to a blueprint."""
