"""What each notebook does. A stage reads only what earlier ones wrote, and skips finished work."""
