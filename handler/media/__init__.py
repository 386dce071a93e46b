"""Pictures and sound, from the files in a request to the model's input."""
