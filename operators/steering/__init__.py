"""What a user asks for or rules out, in words, and what that does to a list."""
