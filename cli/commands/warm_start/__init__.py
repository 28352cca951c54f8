"""`tidemem warm-start`"""
