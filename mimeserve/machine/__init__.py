"""The processors that this machine allows, and the threads that compute on them."""
