"""The steps that a plan covers. Each is made from a fitted object, and is then called with a block."""
