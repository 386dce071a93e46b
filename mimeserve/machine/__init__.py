"""The processors and the memory that this machine allows, and the threads that compute on it."""
