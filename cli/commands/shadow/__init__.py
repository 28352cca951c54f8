"""`tidemem shadow`"""
