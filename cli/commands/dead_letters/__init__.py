"""`tidemem dead-letters`"""
