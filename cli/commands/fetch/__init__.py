"""`tidemem fetch`"""
