"""What an agent was told, and why."""
