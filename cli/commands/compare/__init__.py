"""`tidemem compare`"""
