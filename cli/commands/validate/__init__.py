"""`tidemem validate`"""
