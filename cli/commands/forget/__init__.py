"""`tidemem forget`"""
