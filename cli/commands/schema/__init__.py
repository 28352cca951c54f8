"""`tidemem schema`"""
