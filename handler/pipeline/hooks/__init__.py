"""The stages that call user code, in a file for each convention that it may be written in."""
