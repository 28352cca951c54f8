"""`tidemem doctor`"""
