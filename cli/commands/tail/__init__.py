"""`tidemem tail`"""
