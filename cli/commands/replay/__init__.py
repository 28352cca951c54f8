"""`tidemem replay`"""
