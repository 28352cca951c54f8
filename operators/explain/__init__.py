"""Reasons for users, and traces for operators."""
