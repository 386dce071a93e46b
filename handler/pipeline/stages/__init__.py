"""Our own stages. Each is a function of the last one's result and the `Call`."""
