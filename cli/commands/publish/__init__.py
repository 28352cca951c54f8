"""`tidemem publish`"""
