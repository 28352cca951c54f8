"""`tidemem export`"""
