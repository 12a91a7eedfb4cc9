"""The front door: a function for each command, with the same name and options."""
