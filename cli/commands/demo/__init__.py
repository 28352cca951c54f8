"""`tidemem demo`"""
