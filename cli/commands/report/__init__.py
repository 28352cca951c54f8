"""`tidemem report`"""
