"""`tidemem migrate`"""
