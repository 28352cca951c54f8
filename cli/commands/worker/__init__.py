"""`tidemem worker`"""
