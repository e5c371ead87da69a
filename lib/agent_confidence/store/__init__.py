"""Episodes, states and features on disk: versioned, atomic and resumable."""
