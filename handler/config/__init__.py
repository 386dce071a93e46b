"""What a deployment declares: its folder, its settings and the environment."""
