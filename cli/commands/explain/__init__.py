"""`tidemem explain`"""
