"""`tidemem status`"""
