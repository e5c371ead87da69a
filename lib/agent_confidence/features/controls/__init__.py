"""What a method has to beat before its hidden states can be said to know anything."""
