"""`tidemem paper`"""
