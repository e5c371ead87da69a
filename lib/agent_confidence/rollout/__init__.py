"""The agent loop: prompts, the action syntax, one episode, and many at once."""
