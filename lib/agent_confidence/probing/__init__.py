"""From features and labels to predictions and saved probes, for our episodes and others' alike."""
