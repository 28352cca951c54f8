"""`tidemem drift`"""
